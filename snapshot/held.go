package snapshot

// HeldArtifacts returns the set that the directory holder already keeps, or nil if it keeps none.
func (s *Store) HeldArtifacts(holder string) (*Artifacts, error) {
	dir, err := s.heldBy(holder)
	if dir == "" {
		return nil, err
	}
	return &Artifacts{Dir: dir, holder: holder}, nil
}
