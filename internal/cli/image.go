package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/paddock-sandbox/paddock/internal/cli/settings"
	"github.com/paddock-sandbox/paddock/internal/image"
)

func imageCommand() *cobra.Command {
	list := newManaging("list", "Show the cached images, and the sandboxes that use them", 0, 0)
	pull := newManaging("pull IMAGE", "Fetch an image afresh, and print its ID", 1, 1)
	pull.ValidArgsFunction = nil
	pull.Long = pull.Short + `.
IMAGE is a name in a registry, the path of a tarball or an OCI layout, or docker-daemon:NAME
for one of your engine's. A sandbox keeps the image that it first started on, until destroy.`
	gc := newManaging("gc", "Remove the images that no sandbox uses", 0, 0)
	all := gc.Flags().Bool("all", false, "remove the default image too, if no sandbox uses it")
	build := newManaging("build", "Build the default image with Docker or Podman, and print its ID", 0, 0)
	build.Long = build.Short + `.
The docker and vm walls use it when you name none; for the native wall, add --image paddock-default.
It holds git, a C toolchain, Node, Python, the four agents and a kernel.`
	var recipe image.Recipe
	build.Flags().StringVar(&recipe.Base, "base", image.DefaultBase, "start from this `IMAGE`, which must be of Debian")
	build.Flags().StringVar(&recipe.Network, "network", "", "give the build's steps the engine's network `NAME`, such as host")
	build.Flags().BoolVar(&recipe.NoCache, "no-cache", false, "run every step again, which brings the newest agents")
	cmd := family("image", "Fetch, build and remove the images that sandboxes start on",
		shows(list, func(m settings.Manager, _ []string) ([]image.Entry, error) { return m.Images().List() }, imageRows),
		printsID(pull, func(m settings.Manager, args []string) (string, error) { return m.PullImage(pull.Context(), args[0]) }),
		printsID(build, func(m settings.Manager, _ []string) (string, error) { return m.BuildImage(build.Context(), recipe) }),
		gc.does(func(m settings.Manager, _ []string) error { return m.CollectImages(gc.Context(), *all) }),
	)
	cmd.Example = `  paddock image build
  paddock image pull debian:12
  paddock image pull ./saved.tar
  paddock image pull docker-daemon:myapp:dev`
	return cmd
}

func printsID(v *managing, get func(m settings.Manager, args []string) (string, error)) *cobra.Command {
	return v.does(func(m settings.Manager, args []string) error {
		id, err := get(m, args)
		if err == nil {
			_, err = fmt.Fprintln(v.OutOrStdout(), id)
		}
		return err
	})
}

func imageRows(entries []image.Entry) [][]string {
	rows := [][]string{{"ID", "SIZE", "ADDED", "NAMES", "SANDBOXES"}}
	for _, e := range entries {
		rows = append(rows, []string{
			e.ShortID(), e.Size.String(), e.Added.Local().Format(time.DateOnly),
			cmp.Or(strings.Join(e.Names, ", "), "-"), cmp.Or(strings.Join(e.Sandboxes, ", "), "-"),
		})
	}
	return rows
}
