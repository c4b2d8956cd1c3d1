package filecopy

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
)

// ToolName is the name under which a program that calls RunTool is started inside a sandbox.
const ToolName = "sluice-copy-tool"

// PackArgs is the tool's command line for writing source to standard output.
func PackArgs(source string) []string { return []string{ToolName, "pack", source} }

// UnpackArgs is the tool's command line for unpacking standard input.
func UnpackArgs(dest string, uid, gid uint32) []string {
	return []string{ToolName, "unpack", dest, strconv.Itoa(int(uid)), strconv.Itoa(int(gid))}
}

// RunTool carries out a command line from PackArgs or UnpackArgs, and returns the exit code.
func RunTool(args []string) int {
	err := fmt.Errorf("unknown command line %q", args)
	switch {
	case len(args) == 3 && args[1] == "pack":
		err = Pack(os.Stdout, args[2])
	case len(args) == 5 && args[1] == "unpack":
		uid, uidErr := strconv.Atoi(args[3])
		gid, gidErr := strconv.Atoi(args[4])
		if err = errors.Join(uidErr, gidErr); err == nil {
			err = Unpack(os.Stdin, Destination{Path: args[2], UID: uid, GID: gid})
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// ToolVariable names a program to use in place of this one.
const ToolVariable = "SLUICE_COPY_TOOL"

// OpenTool opens the program to run inside a sandbox. It must be static, as an image may have no C library.
func OpenTool() (*os.File, error) {
	self, err := os.Open(cmp.Or(os.Getenv(ToolVariable), "/proc/self/exe"))
	if err != nil {
		return nil, err
	}
	program, err := elf.NewFile(self)
	if err == nil && slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		err = errors.New("copying files needs a statically linked sluice: build it with CGO_ENABLED=0, or name one in " + ToolVariable)
	}
	if err != nil {
		return nil, errors.Join(err, self.Close())
	}
	return self, nil
}
