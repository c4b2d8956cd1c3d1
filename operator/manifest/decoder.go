package manifest

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice-dev/sluice/internal/document"
	"github.com/sluice-dev/sluice/internal/timetext"
)

// hugeAmount matches what would take the parser of amounts minutes, since it works out every digit.
var hugeAmount = regexp.MustCompile(`(?s)[eE][+-]?\d{3}|^.{64}`)

// serverFields are in the output of `get`, and mean nothing in a manifest.
var serverFields = []string{
	"status", "metadata.uid", "metadata.resourceVersion", "metadata.generation", "metadata.creationTimestamp",
	"metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds", "metadata.finalizers", "metadata.managedFields",
	"metadata.ownerReferences", "metadata.selfLink",
}

// decoder fills a Go value from nodes by its JSON field names. Unlike the libraries' decoders it goes on after a fault,
// keeps each field's line, and never quotes a value that could be a Secret's. It follows aliases freely, so a
// document.Parser must have passed the nodes.
type decoder struct {
	lines  map[string]int
	faults []*document.Error
}

func (d *decoder) fail(path string, node *yaml.Node, format string, args ...any) {
	if len(d.faults) <= maxReported {
		d.faults = append(d.faults, &document.Error{Line: node.Line, Field: path, Message: fmt.Sprintf(format, args...)})
	}
}

// lineOf returns the line of a field, or of its nearest ancestor that was written.
func (d *decoder) lineOf(path string, fallback int) int {
	for ; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line, ok := d.lines[path]; ok {
			return line
		}
	}
	return fallback
}

func (d *decoder) value(path string, node *yaml.Node, into reflect.Value) {
	if node = document.Unalias(node); document.IsNull(node) || len(d.faults) > maxReported {
		return
	}
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	if d.special(path, node, into) {
		return
	}
	switch into.Kind() {
	case reflect.Struct:
		d.object(path, node, into)
	case reflect.Map:
		into.Set(reflect.MakeMap(into.Type()))
		for _, entry := range d.entries(path, node) {
			at, item := fmt.Sprintf("%s[%s]", path, entry.key.Value), reflect.New(into.Type().Elem()).Elem()
			d.lines[at] = entry.key.Line
			d.value(at, entry.value, item)
			into.SetMapIndex(reflect.ValueOf(entry.key.Value).Convert(into.Type().Key()), item)
		}
	case reflect.Slice:
		if node.Kind != yaml.SequenceNode {
			d.fail(path, node, "needs a list, and has %s: write [A, B], or one item a line after \"- \"", describe(node))
			return
		}
		into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			at := fmt.Sprintf("%s[%d]", path, i)
			d.lines[at] = item.Line
			d.value(at, item, into.Index(i))
		}
	case reflect.String:
		into.SetString(d.text(path, node))
	case reflect.Bool:
		if node.Style != 0 || node.Decode(into.Addr().Interface()) != nil {
			d.fail(path, node, "needs true or false without quotes, and has %s", describe(node))
		}
	default:
		d.integer(path, node, into)
	}
}

func (d *decoder) text(path string, node *yaml.Node) string {
	switch tag := node.ShortTag(); {
	case node.Kind != yaml.ScalarNode:
		d.fail(path, node, "needs a string, and has %s: write one value, in quotes if it has braces or a colon", describe(node))
	case tag != document.TagString && tag != document.TagTime:
		d.fail(path, node, "needs a string, and has %s: put it in quotes", describe(node))
	default:
		return node.Value
	}
	return ""
}

func (d *decoder) integer(path string, node *yaml.Node, into reflect.Value) {
	var number float64
	switch tag := node.ShortTag(); {
	case tag != document.TagInt && tag != document.TagFloat, node.Decode(&number) != nil:
		d.fail(path, node, "needs a whole number without quotes, and has %s", describe(node))
	case number != math.Trunc(number):
		d.fail(path, node, "%s is not a whole number", node.Value)
	case math.Abs(number) >= 1<<53 || into.OverflowInt(int64(number)):
		d.fail(path, node, "%s is too large", node.Value)
	default:
		into.SetInt(int64(number))
	}
}

// special decodes the types that are written as one scalar, and reports whether into has one of them.
func (d *decoder) special(path string, node *yaml.Node, into reflect.Value) bool {
	var err error
	var want string
	switch target := into.Addr().Interface().(type) {
	case *resource.Quantity:
		want = "an amount: write one such as 2, 500m or 512Mi"
		if err = resource.ErrNumeric; !hugeAmount.MatchString(node.Value) {
			*target, err = resource.ParseQuantity(node.Value)
		}
	case *intstr.IntOrString:
		if *target = intstr.Parse(node.Value); node.Kind != yaml.ScalarNode {
			d.fail(path, node, "needs a name or a number, and has %s", describe(node))
		}
	case *metav1.Duration:
		want = "a duration: write one with a unit, such as 30s, 5m, 24h or 7d"
		// Validation has better words for a negative one.
		if target.Duration, err = time.ParseDuration(node.Value); err != nil {
			target.Duration, err = timetext.ParseDuration(node.Value)
		}
	case *metav1.Time:
		if target.Time, err = timetext.ParseInstant(node.Value); err != nil {
			d.fail(path, node, "%q %v", node.Value, err)
		}
		return true
	case *[]byte:
		*target, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(node.Value), ""))
		if err != nil || node.Kind != yaml.ScalarNode {
			d.fail(path, node, "is not base64: encode the value, or put it under stringData as it is")
		}
		return true
	default:
		return false
	}
	if err != nil {
		d.fail(path, node, "%q is not %s", node.Value, want)
	}
	return true
}

func (d *decoder) object(path string, node *yaml.Node, into reflect.Value) {
	fields := map[string]reflect.Value{}
	collectFields(into, fields)
	names := slices.Sorted(maps.Keys(fields))
	if _, named := fields["name"]; named && node.Kind == yaml.ScalarNode {
		d.fail(path, node, "needs an object, and has %s: write it as {name: NAME}, with any of %s", describe(node), strings.Join(names, ", "))
		return
	}
	for _, entry := range d.entries(path, node) {
		at := strings.TrimPrefix(path+"."+entry.key.Value, ".")
		d.lines[at] = entry.key.Line
		switch field, known := fields[entry.key.Value]; {
		case slices.Contains(serverFields, at):
		case known:
			d.value(at, entry.value, field)
		default:
			d.fail(at, entry.key, "unknown field: %s", suggest(entry.key.Value, names))
		}
	}
}

func collectFields(object reflect.Value, fields map[string]reflect.Value) {
	for i := range object.NumField() {
		name, _, _ := strings.Cut(object.Type().Field(i).Tag.Get("json"), ",")
		if name == "" {
			collectFields(object.Field(i), fields)
		} else {
			fields[name] = object.Field(i)
		}
	}
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, then those of its merge keys that it does not override.
func (d *decoder) entries(path string, node *yaml.Node) []entry {
	if node.Kind != yaml.MappingNode {
		d.fail(path, node, "needs an object, and has %s: write KEY: VALUE lines, with a space after each colon", describe(node))
		return nil
	}
	var all []entry
	var merged []*yaml.Node
	lines := map[string]int{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := document.Unalias(node.Content[i]), document.Unalias(node.Content[i+1])
		first, twice := lines[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.fail(path, key, "has %s as a key: write KEY: VALUE", describe(key))
		case key.ShortTag() == document.TagMerge:
			merged = append(merged, document.MergedBy(value)...)
		case twice:
			d.fail(strings.TrimPrefix(path+"."+key.Value, "."), key, "duplicate key, first given at line %d: "+
				"remove one, or put --- between two objects", first)
		default:
			lines[key.Value] = key.Line
			all = append(all, entry{key, value})
		}
	}
	for _, base := range merged {
		for _, inherited := range d.entries(path, document.Unalias(base)) {
			if _, overridden := lines[inherited.key.Value]; !overridden {
				lines[inherited.key.Value] = inherited.key.Line
				all = append(all, inherited)
			}
		}
	}
	return all
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "an object"
	case yaml.SequenceNode:
		return "a list"
	}
	switch node.ShortTag() {
	case document.TagInt, document.TagFloat:
		return "a number"
	case document.TagBool:
		return "a boolean"
	case document.TagString, document.TagTime:
		return "a string"
	}
	return "a tagged value"
}
