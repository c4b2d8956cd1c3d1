package cpuid

// remembered asks the processor each question once.
type remembered map[In]Out

func (r remembered) Query(in In) Out {
	out, known := r[in]
	if !known {
		out = new(Native).Query(in)
		r[in] = out
	}
	return out
}
