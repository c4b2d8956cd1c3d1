// Package timetext reads instants and durations as people write them.
package timetext

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const timeExample = `"2027-01-31T00:00:00Z"`

var errNotATime = errors.New("is not a time: write one such as " + timeExample)

// These match upper-case text.
var (
	// zoneRemark is the name that JavaScript and Java put after an offset.
	zoneRemark = regexp.MustCompile(`(\d) ?(\([A-Z ]+\)|\[[\w/+-]+\])$`)
	clockText  = regexp.MustCompile(`(?:^| |T)(?:AT )?(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)?(?: ?([AP]M))?`)
	basicClock = regexp.MustCompile(`^(\d{8}T\d\d)(\d\d)(\d\d)?`)
	offsetText = regexp.MustCompile(`^(UTC|GMT)?([+-])([01]\d|2[0-3]|\d):?([0-5]\d)?$`)
	zoneName   = regexp.MustCompile(`^[A-Z]{1,5}$`)
)

// zoneMinutes has the offsets of the common abbreviations that have one meaning. CST, IST, BST and PST have several.
var zoneMinutes = map[string]int{
	"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 60, "CET": 60, "CEST": 120, "EET": 120, "EEST": 180, "SAST": 120, "MSK": 180,
	"HKT": 480, "AWST": 480, "JST": 540, "KST": 540, "ACST": 570, "ACDT": 630, "AEST": 600, "AEDT": 660, "NZST": 720, "NZDT": 780,
	"EST": -300, "EDT": -240, "MST": -420, "MDT": -360, "PDT": -420,
}

var dateLayouts = []string{
	"2006-1-2", "2006/1/2", "20060102", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006", "2-Jan-2006",
	"1/2/2006", "2/1/2006", "2.1.2006",
}

// ParseInstant reads RFC 3339 and the other ways in which people and `date` write an instant. It guesses nothing, since a
// wrong guess would make a grant last longer than was meant. The error continues a sentence that begins with the text.
func ParseInstant(text string) (time.Time, error) {
	at, err := readInstant(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	switch {
	case err != nil:
		return time.Time{}, err
	case at.Unix() <= 0:
		// The earliest times stand for "no time" further on, which would turn an expired grant into a lasting one.
		return time.Time{}, errors.New("is before 1970: write a later time")
	case at.UTC().Year() > 9999:
		return time.Time{}, errors.New("is after the year 9999: write an earlier time")
	}
	return at, nil
}

func readInstant(text string) (time.Time, error) {
	const longest = 128
	if len(text) > longest {
		return time.Time{}, errNotATime
	}
	if number, ok := strings.CutPrefix(text, "@"); ok {
		seconds, err := strconv.ParseInt(number, 10, 48)
		if err != nil {
			return time.Time{}, errNotATime
		}
		return time.Unix(seconds, 0), nil
	}
	text = zoneRemark.ReplaceAllString(text, "$1")
	if m := basicClock.FindStringSubmatch(text); m != nil {
		text = m[1] + ":" + m[2] + ":" + cmp.Or(m[3], "00") + text[len(m[0]):]
	}
	clock := clockText.FindStringSubmatch(text)
	if clock != nil {
		text = strings.Replace(text, clock[0], " ", 1)
	}
	words := sortWords(text)
	date, err := words.parseDate()
	if _, numberErr := strconv.ParseUint(text, 10, 64); err != nil && numberErr == nil {
		return time.Time{}, errors.New("is ambiguous, since it may count seconds or milliseconds: write \"@SECONDS\", or a time such as " + timeExample)
	}
	if err != nil {
		return time.Time{}, err
	}
	if clock == nil {
		return time.Time{}, errors.New("is ambiguous, since it has no time of day: write one with its zone, such as " + timeExample)
	}
	layout := "15:04:05"
	if clock[5] != "" {
		layout = "3:04:05PM"
	}
	at, err := time.Parse(layout, clock[1]+":"+clock[2]+":"+cmp.Or(clock[3], "00")+clock[4]+clock[5])
	if err != nil {
		return time.Time{}, errNotATime
	}
	minutes, err := words.parseZone()
	return time.Date(date.Year(), date.Month(), date.Day(), at.Hour(), at.Minute()-minutes, at.Second(), at.Nanosecond(), time.UTC), err
}

// timeWords are the words of a time but for its time of day, whose order differs from one format to the next.
type timeWords struct {
	date, weekdays, offsets, zones []string
}

func sortWords(text string) (w timeWords) {
	parses := func(word string, layouts ...string) bool {
		return slices.ContainsFunc(layouts, func(layout string) bool {
			_, err := time.Parse(layout, word)
			return err == nil
		})
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		switch {
		case parses(word, "Mon", "Monday"):
			w.weekdays = append(w.weekdays, word)
		case offsetText.MatchString(word):
			w.offsets = append(w.offsets, word)
		case zoneName.MatchString(word) && !parses(word, "Jan", "January"):
			w.zones = append(w.zones, word)
		default:
			w.date = append(w.date, word)
		}
	}
	return w
}

func (w timeWords) parseDate() (time.Time, error) {
	var readings []time.Time
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, strings.Join(w.date, " ")); err == nil && !slices.ContainsFunc(readings, date.Equal) {
			readings = append(readings, date)
		}
	}
	if len(readings) == 0 {
		return time.Time{}, errNotATime
	}
	date := readings[0]
	if len(readings) > 1 {
		return date, fmt.Errorf("is ambiguous, since it may mean %s or %s: write the year first, as in %s",
			date.Format("January 2"), readings[1].Format("January 2"), timeExample)
	}
	for _, word := range w.weekdays {
		if !strings.EqualFold(word[:3], date.Format("Mon")) {
			return date, fmt.Errorf("is ambiguous, since that date is a %s: correct the date or the day", date.Weekday())
		}
	}
	return date, nil
}

// parseZone returns the minutes east of UTC. An offset settles what a name beside it leaves open.
func (w timeWords) parseZone() (int, error) {
	const fix = ": end it with Z for UTC, or with an offset such as +02:00"
	var readings []int
	for _, word := range w.offsets {
		m := offsetText.FindStringSubmatch(word)
		hours, _ := strconv.Atoi(m[3])
		minutes, _ := strconv.Atoi(m[4])
		if m[1] != "" && m[4] == "" && hours != 0 {
			return 0, fmt.Errorf("is ambiguous, since %s lies east or west of UTC, as people or the TZ variable read it"+fix, word)
		}
		if minutes += 60 * hours; m[2] == "-" {
			minutes = -minutes
		}
		readings = append(readings, minutes)
	}
	for _, word := range w.zones {
		if minutes, known := zoneMinutes[word]; known {
			readings = append(readings, minutes)
		} else if word == "AM" || word == "PM" {
			return 0, errNotATime
		} else if len(w.offsets) == 0 {
			return 0, fmt.Errorf("is ambiguous, since %s names no single offset that Sluice knows"+fix, word)
		}
	}
	switch {
	case len(readings) == 0:
		return 0, errors.New("is ambiguous, since it has no time zone" + fix)
	case slices.Min(readings) != slices.Max(readings):
		return 0, errors.New("is ambiguous, since it has two time zones" + fix)
	}
	return readings[0], nil
}
