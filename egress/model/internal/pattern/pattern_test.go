package pattern

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var (
	usual = []string{
		`AKIA[0-9A-Z]{16}`, `\b\d{3}-\d{2}-\d{4}\b`, `(?i)password\s*[:=]`, `[\w.]+@\w+\.\w+`, `(?i)\b(secret|token)_\w{20,}`, `\b(?:\d[ -]?){13,16}\b`,
	}
	awkward = []string{`(?i)ks`, `(?i)ſ\x{212A}`, `(?i)[j-l]é`, `a*`, `^$`, `(?m)^a.b$`, `(?s)a.b`, `a[^a]{9}b`, `a[ab]{12}c`, `\x{FFFD}\pL`, `[^\x00-\x{10FFFF}]|秘密`}
)

func TestTheTableRulesOutOrdinaryText(t *testing.T) {
	for _, expression := range usual {
		p, err := Compile(expression)
		require.NoError(t, err)
		assert.False(t, p.possible([]byte("On 2026-01-31 the café's password was AKIA-free, as a secret_key or 42 tokens @ home.")), expression)
	}
}

func TestPatternsMatchWhatRegexpMatches(t *testing.T) {
	for _, expression := range append(usual, awkward...) {
		p, err := Compile(expression)
		require.NoError(t, err)
		noise := rapid.StringMatching(`[abks\n é秘AKI1-]{0,20}`)
		texts := rapid.OneOf(noise, rapid.Just("\xff"), rapid.Just("\xe7\xa7"))
		if expression != awkward[len(awkward)-1] {
			texts = rapid.OneOf(texts, rapid.StringMatching(expression))
		}
		rapid.Check(t, func(t *rapid.T) {
			text := []byte(texts.Draw(t, "a") + texts.Draw(t, "b") + texts.Draw(t, "c"))
			require.Equal(t, p.exact.Match(text), p.Match(text), expression)
		})
	}
}

func FuzzMatch(f *testing.F) {
	for _, expression := range append(usual, awkward...) {
		f.Add(expression, []byte("Kſ a\nb 123-45-6789 \xffé 秘密"))
	}
	f.Fuzz(func(t *testing.T, expression string, text []byte) {
		p, err := Compile(expression)
		if err == nil {
			require.Equal(t, regexp.MustCompile(expression).Match(text), p.Match(text))
		}
	})
}
