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

// Traits chooses a volume for the sandbox's files, unless the engine may be on this Linux machine and see them where they are.
func (Wall) Traits(ctx context.Context, h host.Host, box store.Sandbox) wall.Traits {
	traits := wall.Traits{EngineImages: true, OwnKernel: runtime.GOOS != "linux"}
	address, err := dockerapi.Locate(ctx, h)
	if err != nil {
		return traits
	}
	_, err = os.Lstat(blindMark(box, address))
	if traits.OwnKernel || dockerapi.IsRemote(address) || err == nil {
		traits.Remote, traits.VolumePlace = true, address
	}
	return traits
}

// blindMark names the file which says that an engine has failed to see the sandbox's files.
func blindMark(box store.Sandbox, address string) string {
	sum := sha256.Sum256([]byte(address))
	return filepath.Join(box.Dir, fmt.Sprintf("blind-engine-%x", sum[:8]))
}

// switchToVolume has the sandbox use a volume on this engine until it is destroyed, since that volume will hold its dependencies.
func switchToVolume(site wall.Site, client *dockerapi.Client) error {
	if err := safefs.WriteCache(blindMark(site.Box, client.Address), client.Address+"\n"); err != nil {
		return err
	}
	site.Notify(fmt.Sprintf("%s at %s does not see all that the sandbox needs of this machine's files, so it gets copies, in a volume",
		client.Name(), msg.Escape(client.Address)))
	return wall.ErrTraitsChanged
}
