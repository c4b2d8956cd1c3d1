package workerv1

import (
	"strconv"
	"strings"
)

// ResumableWindow is how much input a resumable Exec may send past `input_taken`, and AcknowledgeEvery how far the position
// may advance between its acknowledgements.
const (
	ResumableWindow  = 1 << 20
	AcknowledgeEvery = 256 << 10
)

// CommandLine joins a command's words for people to read. It quotes those that a space or a control character would confuse.
func CommandLine(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = strconv.Quote(arg); arg != "" && words[i] == `"`+arg+`"` && !strings.Contains(arg, " ") {
			words[i] = arg
		}
	}
	return strings.Join(words, " ")
}
