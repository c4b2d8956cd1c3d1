package runsc

// HasProcesses reports whether anything runs in the sandbox's cgroup. It needs none of the sandbox's files.
func (s *Sandbox) HasProcesses() bool { return len(s.cgroup().processes()) > 0 }
