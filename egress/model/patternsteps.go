package model

import "regexp/syntax"

const (
	// runesPerStep is how much of a character class takes the memory of one step.
	runesPerStep = 32
	// stepsPerPattern is what even the shortest pattern takes.
	stepsPerPattern = 20
)

// PatternSteps estimates the program of one of DenyPatterns without compiling it. A pattern that does not parse has
// none, and Route.Validate reports it.
func PatternSteps(text string) int {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return 0
	}
	return stepsPerPattern + patternSteps(parsed)
}

// patternSteps estimates the size of an expression with its repeats written out.
func patternSteps(re *syntax.Regexp) int {
	steps := 0
	for _, sub := range re.Sub {
		steps += patternSteps(sub)
	}
	switch re.Op {
	case syntax.OpRepeat:
		return 1 + steps*max(re.Min, re.Max, 1)
	case syntax.OpLiteral:
		return len(re.Rune)
	}
	return 1 + steps + len(re.Rune)/runesPerStep
}
