package docker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// Traits asks for a volume, unless the engine may be on this Linux machine and able to see the sandbox's files
// directly.
func (Wall) Traits(ctx context.Context, h host.Host, box store.Sandbox) wall.Traits {
	traits := wall.Traits{EngineImages: true, OwnKernel: runtime.GOOS != "linux"}
	address, err := dockerapi.Locate(ctx, h)
	if err != nil {
		return traits
	}
	_, err = os.Lstat(volumeMarkerPath(box, address))
	failedBefore := err == nil
	if traits.OwnKernel || dockerapi.IsRemote(address) || failedBefore {
		traits.Remote, traits.VolumePlace = true, address
	}
	return traits
}

// volumeMarkerPath returns the path of the file which records that the engine at address could not see the sandbox's
// files.
func volumeMarkerPath(box store.Sandbox, address string) string {
	sum := sha256.Sum256([]byte(address))
	return filepath.Join(box.Dir, fmt.Sprintf("blind-engine-%x", sum[:8]))
}

// switchToVolume records that the sandbox needs a volume on this engine, and returns wall.ErrTraitsChanged. The choice
// lasts until the sandbox is destroyed, because the volume will hold its installed dependencies.
func switchToVolume(opts wall.StartOptions, client *dockerapi.Client) error {
	if err := safefs.WriteCache(volumeMarkerPath(opts.Box, client.Address), client.Address+"\n"); err != nil {
		return err
	}
	opts.Notify(fmt.Sprintf("%s at %s does not see all that the sandbox needs of this machine's files, so it gets copies, in a volume",
		client.Name(), msg.Escape(client.Address)))
	return wall.ErrTraitsChanged
}
