// Command pack makes a container image with a layer for each directory given, and writes it as a Docker archive or
// pushes it. The same files give the same digest, which it prints.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type options struct {
	name, archive       string
	entrypoint, command string
	push, compress      bool
}

func main() {
	var opts options
	flag.StringVar(&opts.name, "name", "", "the image's `REPOSITORY:TAG`")
	flag.StringVar(&opts.archive, "archive", "", "write a Docker archive to `FILE`")
	flag.BoolVar(&opts.push, "push", false, "push to the registry in the name, with Docker's stored login")
	flag.BoolVar(&opts.compress, "compress", false, "compress the layers")
	flag.StringVar(&opts.entrypoint, "entrypoint", "", "the `PROGRAM` that gets a container's arguments")
	flag.StringVar(&opts.command, "command", "", "the `PROGRAM` that runs in a container with no arguments")
	flag.Parse()
	digest, err := pack(opts, flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
	fmt.Println(digest)
}

func pack(opts options, dirs []string) (v1.Hash, error) {
	if len(dirs) == 0 || opts.archive == "" && !opts.push {
		return v1.Hash{}, errors.New("give -archive or -push, and at least one directory")
	}
	tag, err := name.NewTag(opts.name)
	if err != nil {
		return v1.Hash{}, fmt.Errorf("-name %q: %w", opts.name, err)
	}
	image, err := assemble(opts, dirs)
	if err != nil {
		return v1.Hash{}, err
	}
	if opts.archive != "" {
		if err := tarball.WriteToFile(opts.archive, tag, image); err != nil {
			return v1.Hash{}, fmt.Errorf("write %s: %w", opts.archive, err)
		}
	}
	if opts.push {
		if err := remote.Write(tag, image, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
			return v1.Hash{}, fmt.Errorf("push %s: %w", tag, err)
		}
	}
	return image.Digest()
}

func assemble(opts options, dirs []string) (v1.Image, error) {
	config := v1.Config{Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}}
	if opts.entrypoint != "" {
		config.Entrypoint = []string{opts.entrypoint}
	}
	if opts.command != "" {
		config.Cmd = []string{opts.command}
	}
	layers := make([]v1.Layer, len(dirs))
	for i, dir := range dirs {
		var err error
		if layers[i], err = newLayer(dir, opts.compress); err != nil {
			return nil, fmt.Errorf("pack %s: %w", dir, err)
		}
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}
