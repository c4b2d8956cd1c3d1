package e2e_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

var (
	// codeBlock has the file that the text before it says to save it as, if any, its language and its content.
	codeBlock = regexp.MustCompile("(?s)(?:as `([\\w.]+)`:\n\n)?```(\\w*)\n(.*?)```")
	link      = regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// follow does what a page says, from a phrase on, with stand-ins for the image and the site. It returns all the output.
func follow(t *testing.T, r *rig.Rig, page, from string) string {
	site, d, dir := r.HTTPS("site.test", rig.Text("the page\n")), r.Serve(), t.TempDir()
	_, text, found := strings.Cut(readFile(t, filepath.Join(rig.Repository(), page)), from)
	require.True(t, found, from)
	text = strings.NewReplacer(
		"python:3.13", rig.ClientsImage(t), "https://example.com", site.URL, ":8000/", ":"+portIn(d.Ingress)+"/", "sudo ", "",
	).Replace(text)

	var output strings.Builder
	for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
		file, language, content := block[1], block[2], block[3]
		if language != "sh" {
			require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(content), 0o644))
			continue
		}
		shell := exec.Command("sh", "-ec", content)
		shell.Dir = dir
		shell.Env = r.Command("version").Env
		shell.Env = append(shell.Env, "PATH="+filepath.Dir(r.Program)+":"+os.Getenv("PATH"), "no_proxy=*")
		result := r.Launch(shell).Wait()
		require.Zero(t, result.Code, "%s\n%s%s", content, result.Stdout, result.Stderr)
		output.WriteString(result.Stdout)
	}
	return output.String()
}

func TestGettingStartedWorksAsWritten(t *testing.T) {
	r := parallel(t)
	assert.Regexp(t, "(?s)add `- origin: https://site.test`.*a1 created\nthe page\n"+
		"actor/a1 suspended\nremembered\nactor/a2 forked from a1\nremembered\n"+
		"the page\negresspolicy/web deleted\nrefused\n.*denied +lookup of site.test",
		follow(t, r, "docs/guides/getting-started.md", "## Describe the agent"))
}

func TestTheREADMEsTemplateWorksAsWritten(t *testing.T) {
	assert.Contains(t, follow(t, parallel(t), "README.md", "To run many actors"), "Directory listing")
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	tree := os.DirFS(rig.Repository())
	var pages []string
	for _, pattern := range []string{"*.md", "docs/*/*.md", "deploy/examples/*.md", "deploy/examples/*/*.md"} {
		found, err := fs.Glob(tree, pattern)
		require.NoError(t, err)
		pages = append(pages, found...)
	}
	read := func(page string) string { return readFile(t, filepath.Join(rig.Repository(), page)) }
	anchors := func(page string) (names []string) {
		for _, match := range heading.FindAllStringSubmatch(read(page), -1) {
			names = append(names, "#"+strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
		}
		return names
	}
	linked := []string{"README.md"}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(read(page), -1) {
			target := page
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			linked = append(linked, target)
			if _, err := fs.Stat(tree, target); assert.NoError(t, err, page) && match[2] != "" {
				assert.Contains(t, anchors(target), match[2], "%s links to %s", page, target)
			}
		}
	}
	for _, page := range pages {
		if path.Dir(page) != "." {
			assert.Contains(t, linked, page, "nothing links to it")
		}
	}
}
