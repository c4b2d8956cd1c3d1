// Package pattern matches regular expressions against long texts that seldom match. Package regexp takes tens of
// nanoseconds a byte unless an expression begins with a literal, so a table first rules out most texts at one look-up
// a byte. The table can only say "no" or "maybe": every match is regexp's.
package pattern

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	// other is the one column for every rune beyond ASCII.
	other = utf8.RuneSelf
	// maybe is the state that sends the text on to regexp. It also stands for the states that the table has no room for.
	maybe = 255
	// maxWork bounds states times instructions, and so the time to build a table.
	maxWork = 1 << 16
)

// Pattern is safe for concurrent use.
type Pattern struct {
	exact *regexp.Regexp
	// table is built at first use, since validating a route compiles its patterns too.
	table func() []row
}

// row is one state's next state for each rune.
type row [other + 1]uint8

// Compile takes the syntax of package regexp.
func Compile(expression string) (*Pattern, error) {
	exact, err := regexp.Compile(expression)
	if err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, err
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return nil, err
	}
	return &Pattern{exact: exact, table: sync.OnceValue(func() []row { return tableOf(program) })}, nil
}

// Match reports whether any part of text matches.
func (p *Pattern) Match(text []byte) bool { return p.possible(text) && p.exact.Match(text) }

func (p *Pattern) possible(text []byte) bool {
	table := p.table()
	if len(table) == 0 {
		return true
	}
	var state uint8
	for i := 0; i < len(text); i++ {
		column := text[i]
		if column >= other {
			_, size := utf8.DecodeRune(text[i:])
			column, i = other, i+size-1
		}
		if state = table[state][column]; state == maybe {
			return true
		}
	}
	return false
}

// tableOf is the subset construction, breadth first, with every assertion such as \b taken to hold.
func tableOf(program *syntax.Prog) []row {
	start := uint32(program.Start)
	first, matches := reachable(program, []uint32{start})
	if matches {
		return nil
	}
	room := min(maybe, maxWork/len(program.Inst))
	states, known := [][]uint32{first}, map[string]uint8{fmt.Sprint(first): 0}
	var table []row
	for len(table) < len(states) {
		var next row
		for column := range next {
			// A match may begin at any rune.
			after := []uint32{start}
			for _, pc := range states[len(table)] {
				if takes(&program.Inst[pc], rune(column)) {
					after = append(after, program.Inst[pc].Out)
				}
			}
			if len(after) == 1 {
				continue
			}
			state, matches := reachable(program, after)
			key := fmt.Sprint(state)
			number, seen := known[key]
			switch {
			case matches || !seen && len(states) >= room:
				number = maybe
			case !seen:
				number = uint8(len(states))
				states, known[key] = append(states, state), number
			}
			next[column] = number
		}
		table = append(table, next)
	}
	return table
}

// reachable follows the instructions that read nothing. It returns, sorted, those that read a rune.
func reachable(program *syntax.Prog, pending []uint32) (readers []uint32, matches bool) {
	seen := make([]bool, len(program.Inst))
	for len(pending) > 0 {
		pc := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := &program.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			return nil, true
		case syntax.InstFail:
		case syntax.InstAlt, syntax.InstAltMatch:
			pending = append(pending, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			pending = append(pending, inst.Out)
		default:
			readers = append(readers, pc)
		}
	}
	slices.Sort(readers)
	return readers, false
}

// takes reports whether an instruction reads some rune of the column.
func takes(inst *syntax.Inst, column rune) bool {
	if column < other {
		return inst.MatchRune(column)
	}
	if len(inst.Rune) == 1 && syntax.Flags(inst.Arg)&syntax.FoldCase != 0 {
		// "k" and "s" have other cases beyond ASCII.
		for r := unicode.SimpleFold(inst.Rune[0]); r != inst.Rune[0]; r = unicode.SimpleFold(r) {
			if r >= other {
				return true
			}
		}
	}
	return slices.ContainsFunc(inst.Rune, func(r rune) bool { return r >= other })
}
