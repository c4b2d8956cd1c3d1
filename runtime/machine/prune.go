package machine

import (
	"errors"
	"io/fs"
	"os"

	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/runtime/internal/image"
)

// ErrNoImages means that nothing has ever been pulled into a state directory.
var ErrNoImages = errors.New("there are no images")

// PruneImages removes the images that no sandbox uses and ofSnapshots does not return. It calls ofSnapshots only if a
// worker has used the directory.
func PruneImages(dir statedir.Dir, ofSnapshots func() ([]string, error)) (removed []string, _ error) {
	if _, err := os.Stat(dir.Path(statedir.Images)); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoImages
	}
	if err := CheckRoot(); err != nil {
		return nil, err
	}
	images, err := image.Open(dir.Path(statedir.Images), image.Options{})
	if err != nil {
		return nil, err
	}
	return images.Prune(func() ([]string, error) {
		if _, err := os.Stat(dir.Path(statedir.Snapshots)); errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return ofSnapshots()
	})
}
