package timetext

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Day is the unit d of a duration.
const Day = 24 * time.Hour

// ParseDuration takes the syntax of time.ParseDuration, which may begin with days. The result is never negative.
func ParseDuration(text string) (time.Duration, error) {
	days, rest, ok := strings.Cut(text, "d")
	if !ok {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	count, daysErr := strconv.ParseFloat(days, 64)
	more, restErr := time.ParseDuration(rest)
	total := count + more.Hours()/24
	if daysErr != nil || restErr != nil || count < 0 || more < 0 || total > 100000 || math.IsNaN(total) {
		return 0, errors.New("write a duration such as 30d, 1d12h or 90m, from 0 to 100000d")
	}
	return time.Duration(count*float64(Day)) + more, nil
}

// FormatDuration writes whole days as such.
func FormatDuration(d time.Duration) string {
	if d == 0 || d%Day != 0 {
		return d.String()
	}
	return strconv.Itoa(int(d/Day)) + "d"
}
