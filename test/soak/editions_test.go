package soak_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/filetree"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

const (
	// workDir has all the files that the model knows.
	workDir = "/work"
	// These two are in every image.
	sameInImages    = workDir + "/shipped/same"
	differsInImages = workDir + "/shipped/differs"
	// builtFile comes from the golden build.
	builtFile = workDir + "/built"
	// An edition does not boot on files that have refusal followed by its name.
	refusal = workDir + "/refuses-"
	// bootScript gets the edition's name as $0.
	bootScript = `test ! -e ` + refusal + `$0 && { test -e ` + builtFile + ` || printf %s $0 >` + builtFile + `; } && exec /workload`

	memoryMiB = 128
)

// image is the rig's, with files in workDir.
type image struct {
	reference string
	files     files
}

func (s *soak) newImage(name string) *image {
	root := filepath.Join(s.t.TempDir(), name)
	output, err := exec.Command("cp", "--archive", rig.RootFS(), root).CombinedOutput()
	require.NoError(s.t, err, string(output))
	dir := filepath.Dir(sameInImages)
	require.NoError(s.t, os.MkdirAll(root+dir, filetree.DirMode))
	require.NoError(s.t, os.Chmod(root+dir, filetree.DirMode))
	img := &image{"dir:" + root, files{dir: {mode: fs.ModeDir | filetree.DirMode}}}
	for path, content := range map[string]string{sameInImages: "same", differsInImages: name, dir + "/only-in-" + name: name} {
		require.NoError(s.t, os.WriteFile(root+path, []byte(content), filetree.FileMode))
		require.NoError(s.t, os.Chmod(root+path, filetree.FileMode))
		img.files[path] = file{mode: filetree.FileMode, content: content}
	}
	return img
}

// templates have as many spares as their index.
var templates = []string{"plain", "spared"}

// edition is one version of a template, and so one revision.
type edition struct {
	name string
	// template is an index of templates.
	template int
	image    *image
	diskGiB  int
	manifest string
	golden   savedState
}

// newEdition returns the next of a template, which the caller applies. Its image and its disk may be those of the last.
func (s *soak) newEdition(template int) *edition {
	e := &edition{name: s.newName("edition-"), template: template, image: s.images[s.details.IntN(len(s.images))], diskGiB: 1 + s.details.IntN(2)}
	e.golden = savedOn(e, files{builtFile: {mode: filetree.FileMode, content: e.name}}, memory{process: &process{}})
	container := fmt.Sprintf("command: [sh, -c, %q]\n      resources: {limits: {memory: %dMi, ephemeral-storage: %dGi}}",
		bootScript, memoryMiB, e.diskGiB)
	e.manifest = strings.NewReplacer(rig.Image(), e.image.reference, "command: [/workload]", container).Replace(
		rig.Template(templates[template], e.name, fmt.Sprint("spares: ", template), "egressPolicyRefs: [{name: origins}]"))
	s.editions[e.name], s.newest[template] = e, e
	return e
}

// edit makes a new revision, whose golden build goes on beside the operations that follow.
func (s *soak) edit(template int) operation {
	e := s.newEdition(template)
	return operation{"template", templates[template], func(ctx context.Context, _ bool) error { return s.apply(ctx, e.manifest) }, func() error { return nil }}
}

// editionOf returns that of an actor's revision.
func (s *soak) editionOf(a *actor) *edition {
	revision, err := s.api.Get(s.t.Context(), v1alpha1.KindRevision, namespace, s.stored(a).Status.Revision)
	require.NoError(s.t, err)
	return s.editions[revision.(*v1alpha1.Revision).Spec.Containers[0].Args[0]]
}
