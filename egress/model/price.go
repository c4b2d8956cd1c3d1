package model

import (
	"fmt"
	"strings"

	"github.com/shopspring/decimal"
)

// USD is an exact amount of US dollars. In JSON it is a decimal string, such as "0.00125".
type USD = decimal.Decimal

// parseUSD takes plain digits only: an exponent would let a short text ask for an enormous number.
func parseUSD(text string) (USD, error) {
	amount, err := USD{}, error(nil)
	plain := len(text) <= 32 && strings.Trim(text, "0123456789.") == ""
	if plain {
		amount, err = decimal.NewFromString(text)
	}
	if !plain || err != nil {
		return USD{}, fmt.Errorf(`%q must be a decimal amount of US dollars, such as "2.50"`, text)
	}
	return amount, nil
}

// Tokens are counts that do not overlap, whichever way the provider reports them: Input is what no cache served or stored.
type Tokens struct {
	Input      int64 `json:"inputTokens"`
	Output     int64 `json:"outputTokens"`
	CacheRead  int64 `json:"cacheReadTokens"`
	CacheWrite int64 `json:"cacheWriteTokens"`
}

// Sum is the tokens of every kind.
func (t Tokens) Sum() int64 { return t.Input + t.Output + t.CacheRead + t.CacheWrite }

// prices are for a million tokens.
type prices struct{ input, output, cacheRead, cacheWrite USD }

func (p prices) cost(t Tokens) USD {
	times := func(price USD, tokens int64) USD { return price.Mul(decimal.New(tokens, -6)) }
	return decimal.Sum(times(p.input, t.Input), times(p.output, t.Output),
		times(p.cacheRead, t.CacheRead), times(p.cacheWrite, t.CacheWrite))
}
