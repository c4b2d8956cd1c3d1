package manifest

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-dev/sluice/internal/document"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// decode returns the valid object that a document holds, or its faults.
func decode(node *yaml.Node, namespace string, patterns *v1alpha1.PatternBudget) (v1alpha1.Object, []*document.Error) {
	node = document.Unalias(node)
	kind, fault := kindOf(node)
	if fault != nil {
		return nil, []*document.Error{fault}
	}
	obj := kind.New()
	d := &decoder{lines: map[string]int{}}
	d.value("", node, reflect.ValueOf(obj).Elem())
	if len(d.faults) > 0 {
		return nil, d.faults
	}
	obj.SetNamespace(cmp.Or(obj.GetNamespace(), namespace))
	v1alpha1.Default(obj)
	if err := v1alpha1.CheckSize(v1alpha1.EncodedSize(obj)); err != nil {
		return nil, []*document.Error{{Line: node.Line, Message: "the object " + err.Error()}}
	}
	for _, invalid := range patterns.Validate(obj) {
		path := invalid.Field
		if written := strings.Replace(path, "data[", "stringData[", 1); d.lines[written] > 0 {
			path = written
		}
		d.faults = append(d.faults, &document.Error{Line: d.lineOf(path, node.Line), Field: path, Message: invalid.Detail})
	}
	return obj, d.faults
}

func kindOf(node *yaml.Node) (v1alpha1.Kind, *document.Error) {
	if node.Kind != yaml.MappingNode {
		return "", &document.Error{Line: node.Line, Message: "this is not an object: a manifest has apiVersion, kind and metadata"}
	}
	written := document.Child(node, "kind")
	if written == nil || written.Value == "" {
		return "", &document.Error{Line: node.Line, Field: "kind", Message: "is missing: add a line such as `kind: SandboxTemplate`"}
	}
	if written.Value == "Pod" {
		return "", &document.Error{Line: written.Line, Field: "kind", Message: "a Pod is not one of Sluice's kinds: apply it to a cluster with kubectl"}
	}
	kind, err := v1alpha1.ParseKind(written.Value)
	if err != nil {
		return "", &document.Error{Line: written.Line, Field: "kind", Message: err.Error()}
	}
	if string(kind) != written.Value {
		return "", &document.Error{Line: written.Line, Field: "kind", Message: fmt.Sprintf("unknown kind %q: did you mean %q?", written.Value, kind)}
	}
	want := kind.GroupVersionKind().GroupVersion().String()
	switch version := document.Child(node, "apiVersion"); {
	case version == nil:
		return "", &document.Error{Line: node.Line, Field: "apiVersion", Message: fmt.Sprintf("is missing: add `apiVersion: %s`", want)}
	case version.Value != want:
		return "", &document.Error{Line: version.Line, Field: "apiVersion", Message: fmt.Sprintf("%q has no %s: write %s", version.Value, kind, want)}
	}
	return kind, nil
}

// objectsOf returns the objects of a document: none if it is empty, and the items of a list.
func objectsOf(node *yaml.Node) []*yaml.Node {
	node = document.Unalias(node)
	kind, items := document.Child(node, "kind"), document.Child(node, "items")
	switch {
	case document.IsNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	case kind != nil && strings.HasSuffix(kind.Value, "List") && items != nil && (items.Kind == yaml.SequenceNode || document.IsNull(items)):
		return items.Content
	}
	return []*yaml.Node{node}
}
