package blob

// segmentReader reads what next returns, one piece after another, up to its first error.
type segmentReader struct {
	// next may return a last piece together with io.EOF. A piece need only stay valid until the next call.
	next    func() ([]byte, error)
	pending []byte
	err     error
}

func (r *segmentReader) Read(data []byte) (int, error) {
	if len(r.pending) == 0 && r.err == nil {
		r.pending, r.err = r.next()
	}
	if len(r.pending) == 0 {
		return 0, r.err
	}
	n := copy(data, r.pending)
	r.pending = r.pending[n:]
	return n, nil
}
