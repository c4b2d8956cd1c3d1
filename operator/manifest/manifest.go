// Package manifest owns the reading of resources from YAML and JSON files. It decodes strictly, validates, and places
// each fault at its file, line and field.
package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-dev/sluice/internal/document"
	"github.com/sluice-dev/sluice/internal/reference"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

const (
	maxReported     = 20
	maxObjectValues = 200_000
	stdinName       = "standard input"
)

var extensions = []string{".yaml", ".yml", ".json"}

// Document is a valid object and where it begins.
type Document struct {
	Object v1alpha1.Object
	File   string
	Line   int
}

// Read returns the objects in paths, or none if any has a fault. A path is a file, a directory of .yaml, .yml and
// .json files, or "-" for stdin. An object that names no namespace gets namespace. The error joins one
// *document.Error a fault.
func Read(paths []string, stdin io.Reader, namespace string) ([]Document, error) {
	r := reader{namespace: namespace, seen: map[string]Document{}, parser: document.NewParser()}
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
		return nil, &document.Error{File: strings.Join(paths, ", "), Message: "no objects found: a manifest begins with apiVersion and kind"}
	}
	return r.documents, nil
}

type reader struct {
	namespace string
	documents []Document
	seen      map[string]Document
	errs      []error
	parser    *document.Parser
	// objects and patterns count what has been read, valid or not.
	objects  int
	patterns v1alpha1.PatternBudget
}

func (r *reader) readPath(path string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		r.readFile(path)
		return
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		r.report(path, document.FileError(err))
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
		r.report(path, document.FileError(err))
		return
	}
	defer file.Close()
	r.read(path, file)
}

func (r *reader) read(file string, in io.Reader) {
	if in == nil {
		r.report(file, document.FileError(errors.New("it cannot be read here: name a file")))
		return
	}
	before := len(r.errs)
	text, fault := r.parser.Parse(in, func(root *yaml.Node) *document.Error { return r.readDocument(file, root) })
	if fault != nil {
		r.report(file, fault)
	}
	if len(r.errs) > before {
		if cause := document.FindForeignLine(text); cause != nil {
			r.errs = r.errs[:before]
			r.report(file, cause)
		}
	}
}

// readDocument adds a document's objects and reports their faults. It returns the limit that ends the reading, if any.
func (r *reader) readDocument(file string, root *yaml.Node) *document.Error {
	for _, node := range objectsOf(root) {
		if len(r.errs) > maxReported {
			return &document.Error{Line: node.Line, Message: "there are too many faults to go on"}
		}
		if limit := r.addObject(node); limit != nil {
			return limit
		}
		obj, faults := decode(node, r.namespace, &r.patterns)
		slices.SortStableFunc(faults, func(a, b *document.Error) int { return cmp.Compare(a.Line, b.Line) })
		for _, fault := range faults {
			r.report(file, fault)
		}
		if len(faults) == 0 {
			r.add(Document{Object: obj, File: file, Line: node.Line})
		}
	}
	return nil
}

// addObject holds an object to the limits of an apply.
func (r *reader) addObject(node *yaml.Node) *document.Error {
	r.objects++
	switch object := r.parser.Measure(node); {
	case r.objects > v1alpha1.MaxAppliedObjects:
		return &document.Error{Line: node.Line, Message: fmt.Sprintf("the manifests have more than %d objects: apply them in parts", v1alpha1.MaxAppliedObjects)}
	case object.Values > maxObjectValues:
		return &document.Error{Line: node.Line, Message: fmt.Sprintf("the object has more than %d values: check its aliases", maxObjectValues)}
	case object.Bytes > v1alpha1.MaxObjectBytes:
		return &document.Error{Line: node.Line, Message: "the object " + v1alpha1.CheckSize(object.Bytes).Error()}
	}
	return nil
}

func (r *reader) report(file string, fault *document.Error) {
	fault.File = file
	r.errs = append(r.errs, fault)
}

func (r *reader) add(doc Document) {
	obj := doc.Object
	id := fmt.Sprintf("%s/%s in namespace %s", v1alpha1.KindOf(obj).Singular(), obj.GetName(), obj.GetNamespace())
	if first, ok := r.seen[id]; ok {
		r.report(doc.File, &document.Error{
			Line: doc.Line, Field: "metadata.name",
			Message: fmt.Sprintf("%s is already defined at %s:%d: remove or rename one", id, first.File, first.Line),
		})
		return
	}
	if err := anchorImages(obj); err != nil {
		r.report(doc.File, document.FileError(err))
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
