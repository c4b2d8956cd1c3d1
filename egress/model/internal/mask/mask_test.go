package mask_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/egress/model/internal/mask"
)

const key = mask.Key("abc/defghijklmnop")

func TestAKeyIsMaskedWhereverTheWritesDivide(t *testing.T) {
	text := `<abc/defghijklmnop> and <abc\/defghijklmnop>` + strings.Repeat(".", 50)
	for size := 1; size <= len(text); size++ {
		var out strings.Builder
		w := mask.Writer{Key: key, To: &out}
		for from := 0; from < len(text); from += size {
			_, err := w.Write([]byte(text[from:min(from+size, len(text))]))
			require.NoError(t, err)
		}
		require.NoError(t, w.Flush())
		require.Equal(t, "<*****************> and <******************>"+strings.Repeat(".", 50), out.String())
	}
}

func TestFragmentsLeaveJSONValidAndOtherTextAlone(t *testing.T) {
	assert.Equal(t, `"bc**************" abc`, key.Text(`"bc\/defghijklmno" abc`))
	assert.Equal(t, "max", mask.Key("x").Text("max"))
	assert.Equal(t, "max", mask.Key("").Text("max"))
}
