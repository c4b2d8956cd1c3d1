package service

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

func TestTheValuesOfARequestAreBoundedInAll(t *testing.T) {
	const count = 1 << 19
	secrets := func(metadata string) []*servicev1.Object {
		return slices.Repeat([]*servicev1.Object{{Json: `{"apiVersion": "v1", "kind": "Secret", "metadata": {` + metadata + `}}`}}, 9)
	}
	_, err := Decode(secrets(`"name": "\\", "finalizers": [` + strings.Repeat(`"",`, count) + `""]`))
	assert.ErrorContains(t, err, "apply them in parts")
	_, err = Decode(secrets(`"name": "\"` + strings.Repeat(",", count) + `"`))
	assert.NoError(t, err, "the commas of a text are not values")
}
