// Package manifest owns the reading of resources from YAML and JSON files. It decodes strictly, validates, and places
// each fault at its file, line and field.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/internal/reference"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

const (
	maxReported = 20
	stdinName   = "standard input"
)

var extensions = []string{".yaml", ".yml", ".json"}

// Document is a valid object and where it begins.
type Document struct {
	Object v1alpha1.Object
	File   string
	Line   int
}

// Error is one fault of a manifest. Line and Field are empty where they do not apply.
type Error struct {
	File    string
	Line    int
	Field   string
	Message string
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place = fmt.Sprintf("%s:%d", place, e.Line)
	}
	if e.Field != "" {
		place += ": " + shorten(e.Field)
	}
	return printable.Line(place + ": " + shorten(e.Message))
}

// shorten drops the middle of a text that quotes a long value. Its ends say what is wrong and how to fix it.
func shorten(text string) string {
	const keep = 400
	if len(text) <= 2*keep {
		return text
	}
	return strings.ToValidUTF8(text[:keep]+"…"+text[len(text)-keep:], "")
}

// Read returns the objects in paths, or none if any has a fault. A path is a file, a directory of .yaml, .yml and
// .json files, or "-" for stdin. An object that names no namespace gets namespace. The error joins one *Error a fault.
func Read(paths []string, stdin io.Reader, namespace string) ([]Document, error) {
	r := reader{namespace: namespace, seen: map[string]Document{}, budget: budget{anchors: map[*yaml.Node]size{}}}
	for _, path := range paths {
		if path == "-" {
			r.read(stdinName, stdin)
		} else {
			r.readPath(path)
		}
	}
	if len(r.errs) > maxReported {
		r.errs = append(r.errs[:maxReported], errors.New("and more faults"))
	}
	if len(r.errs) > 0 {
		return nil, errors.Join(r.errs...)
	}
	if len(r.documents) == 0 {
		return nil, &Error{File: strings.Join(paths, ", "), Message: "no objects found: a manifest begins with apiVersion and kind"}
	}
	return r.documents, nil
}

type reader struct {
	namespace string
	documents []Document
	seen      map[string]Document
	errs      []error
	budget    budget
	// stopped means that a limit has been passed.
	stopped bool
}

func (r *reader) fail(file string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	r.errs = append(r.errs, &Error{File: file, Message: err.Error()})
}

func (r *reader) readPath(path string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		r.readFile(path)
		return
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		r.fail(path, err)
	}
	for _, entry := range entries {
		name := entry.Name()
		// Editors and archivers leave hidden companions beside a file.
		if !entry.IsDir() && name[0] != '.' && slices.Contains(extensions, strings.ToLower(filepath.Ext(name))) {
			r.readFile(filepath.Join(path, name))
		}
	}
}

func (r *reader) readFile(path string) {
	file, err := os.Open(path)
	if err != nil {
		r.fail(path, err)
		return
	}
	defer file.Close()
	r.read(path, file)
}

func (r *reader) read(file string, in io.Reader) {
	if r.stopped {
		return
	}
	if in == nil {
		r.fail(file, errors.New("it cannot be read here: name a file"))
		return
	}
	data, err := io.ReadAll(io.LimitReader(in, int64(maxBytes-r.budget.written+1)))
	if r.budget.written += len(data); r.budget.written > maxBytes {
		err, r.stopped = fmt.Errorf("the manifests are larger than %d MiB: apply them in parts", maxBytes>>20), true
	}
	if err != nil {
		r.fail(file, err)
		return
	}
	before := len(r.errs)
	text, fault := toUTF8(data)
	if fault == nil {
		text = unfence(text)
		fault = parse(text, func(root *yaml.Node) *Error {
			limit := r.readDocument(file, root)
			r.stopped = limit != nil
			return limit
		})
	}
	if fault != nil {
		r.report(file, fault)
	}
	if len(r.errs) > before {
		if cause := findForeignLine(text); cause != nil {
			r.errs = r.errs[:before]
			r.report(file, cause)
		}
	}
}

// readDocument adds a document's objects and reports their faults. It returns the limit that ends the reading, if any.
func (r *reader) readDocument(file string, root *yaml.Node) *Error {
	if limit := r.budget.addDocument(root); limit != nil {
		return limit
	}
	for _, node := range objectsOf(root) {
		if len(r.errs) > maxReported {
			return &Error{Line: node.Line, Message: "there are too many faults to go on"}
		}
		if limit := r.budget.addObject(node); limit != nil {
			return limit
		}
		obj, faults := decode(node, r.namespace, &r.budget.patterns)
		slices.SortStableFunc(faults, func(a, b *Error) int { return cmp.Compare(a.Line, b.Line) })
		for _, fault := range faults {
			r.report(file, fault)
		}
		if len(faults) == 0 {
			r.add(Document{Object: obj, File: file, Line: node.Line})
		}
	}
	return nil
}

func (r *reader) report(file string, fault *Error) {
	fault.File = file
	r.errs = append(r.errs, fault)
}

func (r *reader) add(doc Document) {
	obj := doc.Object
	id := fmt.Sprintf("%s/%s in namespace %s", v1alpha1.KindOf(obj).Singular(), obj.GetName(), obj.GetNamespace())
	if first, ok := r.seen[id]; ok {
		r.errs = append(r.errs, &Error{
			File: doc.File, Line: doc.Line, Field: "metadata.name",
			Message: fmt.Sprintf("%s is already defined at %s:%d: remove or rename one", id, first.File, first.Line),
		})
		return
	}
	if err := anchorImages(obj); err != nil {
		r.fail(doc.File, err)
		return
	}
	r.seen[id] = doc
	r.documents = append(r.documents, doc)
}

// anchorImages makes local images absolute, since the daemon has another working directory.
func anchorImages(obj v1alpha1.Object) error {
	var images []*string
	switch obj := obj.(type) {
	case *v1alpha1.AgentSandbox:
		images = append(images, &obj.Spec.Image)
	case *v1alpha1.SandboxTemplate:
		for i := range obj.Spec.Containers {
			images = append(images, &obj.Spec.Containers[i].Image)
		}
	}
	for _, image := range images {
		if !reference.IsLocal(*image) {
			continue
		}
		dir, err := os.Getwd()
		if err != nil {
			return fmt.Errorf("find the current directory for image %s: %w", *image, err)
		}
		*image = reference.Absolute(*image, dir)
	}
	return nil
}
