package snapshot

// LoadSlowly stands for a load that has done its work and whose image was evicted. Others can wait for it until done closes.
func (s *Store) LoadSlowly(name string, done <-chan struct{}) {
	s.loads.DoChan(name, func() (any, error) {
		<-done
		return &Snapshot{Name: name, image: s.images.Path(name)}, nil
	})
}
