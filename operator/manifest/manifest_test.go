package manifest_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/manifest"
)

const (
	policyHead   = "apiVersion: sluice.dev/v1alpha1\nkind: EgressPolicy\nmetadata: {name: p}\nspec:\n  destinations:\n"
	templateHead = "apiVersion: sluice.dev/v1alpha1\nkind: SandboxTemplate\nmetadata: {name: t}\nspec:\n  containers:\n  - name: app\n"
	secretHead   = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
)

func read(text string) ([]v1alpha1.Object, error) {
	documents, err := manifest.Read([]string{"-"}, strings.NewReader(text), "team")
	var objs []v1alpha1.Object
	for _, document := range documents {
		objs = append(objs, document.Object)
	}
	return objs, err
}

func encode[T any](t *testing.T, value T) string {
	t.Helper()
	data, err := json.MarshalIndent(value, "", "\t")
	require.NoError(t, err)
	return string(data)
}

func sample(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/all.yaml")
	require.NoError(t, err)
	return string(data)
}

func TestOtherFormsMeanTheSame(t *testing.T) {
	clean := sample(t)
	want, err := read(clean)
	require.NoError(t, err)
	require.Len(t, want, 5)

	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		require.NoError(t, err)
		return text
	}
	var stream []string
	for _, obj := range want {
		stream = append(stream, encode(t, obj))
	}
	for name, text := range map[string]string{
		"byte-order marks":   "\ufeff" + strings.ReplaceAll(clean, "---\n", "---\n\ufeff"),
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"space in a time":    strings.Replace(clean, "31T00", "31 00", 1),
		"UTF-16LE":           utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":           utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16 with no BOM": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"empty documents":    "---\n# nothing\n---\n" + clean + "---\n---\nnull\n",
		"JSON stream":        strings.ReplaceAll(strings.Join(stream, "\n"), "/", `\/`),
		"JSON documents":     strings.Join(stream, "\n---\n"),
		"JSON array":         encode(t, want),
		"JSON List":          `{"apiVersion": "v1", "kind": "List", "items": ` + encode(t, want) + "}",
		"server fields":      strings.ReplaceAll(clean, "metadata: {", "status: {later: 1}\nmetadata: {uid: u, generation: 4, finalizers: [f], "),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := read(text)
			require.NoError(t, err)
			assert.Equal(t, encode(t, want), encode(t, got))
		})
	}
}

func TestFaultsGiveLineFieldAndFix(t *testing.T) {
	for _, c := range []struct{ text, place, fix string }{
		{policyHead + "  - origin: https://a.test/v1\n", ":6: spec.destinations[0].origin", "paths"},
		{policyHead + "  - oriqin: https://a.test\n", ":6: spec.destinations[0].oriqin", `did you mean "origin"`},
		{policyHead + "  - origin: https://a.test\n    methods: GET\n", ":7: spec.destinations[0].methods", "needs a list"},
		{policyHead + "  - origin: https://a.test\n    origin: https://b.test\n", ":7: spec.destinations[0].origin", "first given at line 6"},
		{policyHead + "  - origin: https://a.test\n    expiresAt: 2027-01-31\n", ":7: spec.destinations[0].expiresAt", "T00:00:00Z"},
		{policyHead + "  - origin: https://a.test\n    expiresAt: 0001-01-01T00:00:00Z\n", ":7: spec.destinations[0].expiresAt", "before 1970"},
		{policyHead + "  - origin: *\n", ":6: invalid YAML", `origin: "*"`},
		{
			policyHead + "  - origin: http://a.test\n    authentication: {header: X, secretKeyRef: {name: s, key: k}}\n",
			":7: spec.destinations[0].authentication", "exact https origin",
		},
		{templateHead, ":6: spec.containers[0].image", "is missing"},
		{templateHead + "    readinessProbe: {}\n", ":7: spec.containers[0].readinessProbe", `"readyz"`},
		{templateHead + "    env: [{name: PORT, value: 80}]\n", ":7: spec.containers[0].env[0].value", "put it in quotes"},
		{templateHead + "    resources: {memory: 512MB}\n", ":7: spec.containers[0].resources.memory", "512Mi"},
		{templateHead + "  port: 99999999999\n", ":7: spec.port", "too large"},
		{templateHead + "  idleTimeout: 300\n", ":7: spec.idleTimeout", "with a unit"},
		{templateHead + "  egressPolicyRefs: [p]\n", ":7: spec.egressPolicyRefs[0]", "{name: NAME}"},
		{secretHead + "stringData:\n  a/b: c\n", ":5: stringData[a/b]", "not a valid key"},
		{secretHead + "---\n" + secretHead, ":5: metadata.name", "already defined at standard input:1"},
		{secretHead + "stringData: {a: caf\xe9}\n", ":4: this is not UTF-8", "save the file as UTF-8"},
		{"kind: Actor\n", ":1: apiVersion", "sluice.dev/v1alpha1"},
		{"apiVersion: v1\nkind: secret\n", ":2: kind", `did you mean "Secret"`},
		{"apiVersion: sluice.dev/v1alpha1\nkind: Gateway\n", ":2: kind", "unknown kind"},
		{"{\n\"apiVersion\": \"v1\",\n\"kind\": \"Secret\",\n\"dta\": {}}", ":4: dta", `"data"`},
		{"{\n\"apiVersion\": \"v1\",\n\"kind\": \"Sec", ":3: invalid JSON", "ends too early"},
		{"# nothing\n", "no objects found", "apiVersion"},
	} {
		objs, err := read(c.text)
		assert.Empty(t, objs)
		assert.ErrorContains(t, err, c.place)
		assert.ErrorContains(t, err, c.fix)
	}
}

func TestFaultsNeverQuoteASecret(t *testing.T) {
	for _, body := range []string{
		"data: {k: 31337!}", "stringData: {k: 31337}", "stringData: {k: *31337}", "stringData: 31337x",
		"stringData: {k: [31337]}", "stringData: {k: !31337 x}", "stringData: {k: \"31337}", "stringData:\n  k: &31337 [*31337]",
	} {
		_, err := read(secretHead + body)
		require.Error(t, err, body)
		assert.NotContains(t, err.Error(), "31337")
	}
}

func TestStringDataOverridesData(t *testing.T) {
	objs, err := read(secretHead + "data: {a: b2xk, b: a2VwdA==}\nstringData: {a: new}\n")
	require.NoError(t, err)
	secret := objs[0].(*corev1.Secret)
	assert.Equal(t, map[string][]byte{"a": []byte("new"), "b": []byte("kept")}, secret.Data)
	assert.Empty(t, secret.StringData)
	assert.Equal(t, "team", secret.Namespace)
}

func TestAliasesExpandWithinABound(t *testing.T) {
	objs, err := read(policyHead + "  - &read {origin: https://a.test, methods: [GET]}\n  - {<<: *read, origin: https://b.test}\n")
	require.NoError(t, err)
	assert.Equal(t, v1alpha1.Destination{Origin: "https://b.test", Methods: []string{"GET"}}, objs[0].(*v1alpha1.EgressPolicy).Spec.Destinations[1])

	_, err = read(policyHead + "  - &self {<<: [*self, *self]}\n")
	assert.ErrorContains(t, err, "check its aliases")
}

func TestDirectoriesAndLocalImages(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	require.NoError(t, os.Mkdir("deploy", 0o755))
	for name, text := range map[string]string{
		"a.yaml": "# first\n" + templateHead + "    image: oci:images/app:v1\n", "b.YML": secretHead, "notes.md": "*", ".a.yaml": "*",
	} {
		require.NoError(t, os.WriteFile(filepath.Join("deploy", name), []byte(text), 0o600))
	}
	documents, err := manifest.Read([]string{"deploy"}, nil, "")
	require.NoError(t, err)
	require.Len(t, documents, 2)
	assert.Equal(t, "deploy/a.yaml:2", fmt.Sprintf("%s:%d", documents[0].File, documents[0].Line))
	assert.Equal(t, "oci:"+dir+"/images/app:v1", documents[0].Object.(*v1alpha1.SandboxTemplate).Spec.Containers[0].Image)

	documents, err = manifest.Read([]string{"deploy", "missing.yaml"}, nil, "")
	assert.EqualError(t, err, "missing.yaml: no such file or directory")
	assert.Empty(t, documents)
}

func TestDocumentedExamplesAreValid(t *testing.T) {
	for _, page := range []string{"resources.md", "grants.md"} {
		text, err := os.ReadFile(filepath.Join("..", "..", "docs", "reference", page))
		require.NoError(t, err)
		examples := strings.Split(string(text), "```yaml\n")[1:]
		require.NotEmpty(t, examples, page)
		for _, example := range examples {
			example, _, _ = strings.Cut(example, "```")
			_, err := read(example)
			assert.NoError(t, err, page)
		}
	}
}

func FuzzWhatIsAcceptedReadsBackTheSame(f *testing.F) {
	f.Add(sample(f))
	f.Add(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		objs, err := read(text)
		if err != nil {
			require.Empty(t, objs)
			return
		}
		again, err := read(encode(t, objs))
		require.NoError(t, err)
		require.Equal(t, encode(t, objs), encode(t, again))
	})
}
