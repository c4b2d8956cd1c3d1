package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

// shortKinds are taken on the command line, though not in a manifest.
var shortKinds = map[string]v1alpha1.Kind{
	"template": v1alpha1.KindSandboxTemplate, "templates": v1alpha1.KindSandboxTemplate,
	"policy": v1alpha1.KindEgressPolicy, "policies": v1alpha1.KindEgressPolicy,
}

// target is a kind and, unless it means all of that kind, a name.
type target struct {
	kind v1alpha1.Kind
	name string
}

func (t target) String() string { return t.kind.Singular() + "/" + t.name }

func (t target) in(namespace string) *servicev1.ObjectRef {
	return control.Ref(t.kind, namespace, t.name)
}

func targetOf(obj v1alpha1.Object) target { return target{v1alpha1.KindOf(obj), obj.GetName()} }

func parseKind(word string) (v1alpha1.Kind, error) {
	return v1alpha1.ParseKind(cmp.Or(string(shortKinds[strings.ToLower(word)]), word))
}

// parseTarget reads KIND, KIND/NAME, or KIND and NAME.
func parseTarget(args []string) (target, error) {
	word, name, slash := strings.Cut(strings.Join(args, "/"), "/")
	kind, err := parseKind(word)
	if err == nil && (slash && name == "" || strings.Contains(name, "/")) {
		err = fmt.Errorf("%q is not KIND/NAME", strings.Join(args, " "))
	}
	return target{kind, name}, err
}

// parseObject is parseTarget where a name is needed.
func parseObject(args []string) (target, error) {
	t, err := parseTarget(args)
	if len(args) == 1 && t.name == "" {
		return t, fmt.Errorf("%q is not KIND/NAME, such as actor/a1 or sandboxtemplate/coder", args[0])
	}
	return t, err
}

// parseActorOrObject reads NAME, which is an actor's, or KIND/NAME.
func parseActorOrObject(arg string) (target, error) {
	if arg != "" && !strings.Contains(arg, "/") {
		return target{v1alpha1.KindActor, arg}, nil
	}
	return parseObject([]string{arg})
}

// parseActor reads NAME or actor/NAME.
func parseActor(arg string) (string, error) {
	t, err := parseActorOrObject(arg)
	if err == nil && t.kind != v1alpha1.KindActor {
		err = fmt.Errorf("%s is not an actor: make one with `sluice create NAME --from %s`", t, t)
	}
	return t.name, err
}

// parseCheckpoint reads NAME or checkpoint/NAME. It refuses an empty one, which an unset shell variable would give.
func parseCheckpoint(arg string) (string, error) {
	if arg != "" && !strings.Contains(arg, "/") {
		return arg, nil
	}
	if t, err := parseObject([]string{arg}); err == nil && t.kind == v1alpha1.KindCheckpoint {
		return t.name, nil
	}
	return "", fmt.Errorf("%q is not a checkpoint: write NAME or checkpoint/NAME", arg)
}

// parseSandbox is parseActorOrObject that also reads pod/NAME.
func parseSandbox(arg string) (target, error) {
	word, name, _ := strings.Cut(arg, "/")
	if word = strings.ToLower(word); name != "" && (word == "pod" || word == "pods") {
		return target{"Pod", name}, nil
	}
	return parseActorOrObject(arg)
}
