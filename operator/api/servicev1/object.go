package servicev1

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// Encode returns the message for a resource.
func Encode(obj v1alpha1.Object) (*Object, error) {
	kind := v1alpha1.KindOf(obj)
	if kind == "" {
		return nil, fmt.Errorf("%T is not a Sluice resource", obj)
	}
	if obj.GetObjectKind().GroupVersionKind() != kind.GroupVersionKind() {
		obj = obj.DeepCopyObject().(v1alpha1.Object)
		obj.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
	}
	text, err := json.Marshal(obj)
	return &Object{Json: string(text)}, err
}

// Decode returns the resource, as the Go type of its kind.
func (o *Object) Decode() (v1alpha1.Object, error) {
	text := []byte(o.GetJson())
	var header metav1.TypeMeta
	if len(text) == 0 {
		return nil, errors.New("an object is empty")
	} else if err := json.Unmarshal(text, &header); err != nil {
		return nil, err
	}
	kind, err := v1alpha1.ParseKind(header.Kind)
	if err != nil {
		return nil, err
	}
	obj := kind.New()
	return obj, json.Unmarshal(text, obj)
}

// Text is the result as the command line prints it: "created".
func (r Applied_Result) Text() string { return strings.ToLower(r.String()) }

// Text is the kind as the command line prints it: "golden snapshot".
func (k Orphan_Kind) Text() string { return strings.ToLower(strings.ReplaceAll(k.String(), "_", " ")) }
