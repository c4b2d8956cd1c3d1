package manifest

import (
	"fmt"
	"slices"
	"strings"
)

// counterparts maps names from pods and Compose files to the field that does the same job here.
var counterparts = map[string]string{
	"readinessProbe": "readyz",
	"startupProbe":   "readyz",
	"entrypoint":     "command",
	"environment":    "env",
	"host":           "origin",
	"url":            "origin",
}

// suggest says what to write in place of an unknown field.
func suggest(unknown string, known []string) string {
	best, nearest := counterparts[unknown], len(unknown)/3+2
	if !slices.Contains(known, best) {
		best = ""
		for _, name := range known {
			if edits := distance(strings.ToLower(unknown), strings.ToLower(name)); edits < nearest && edits < len(name) {
				best, nearest = name, edits
			}
		}
	}
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "remove it, or check its indentation. The fields here are " + strings.Join(known, ", ")
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, diagonal+1, row[j]+1)
		}
	}
	return row[len(b)]
}
