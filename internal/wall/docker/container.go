package docker

import (
	"crypto/rand"
	"path"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// These labels are put on containers and volumes. Only a container that uses a volume has volumeLabel.
const (
	sandboxLabel   = "paddock.sandbox"
	workspaceLabel = "paddock.workspace"
	volumeLabel    = "paddock.volume"
)

// guestThreads is added to a limit on processes. The guest starts this many threads up front, so that it needs no new
// thread when the commands have used up the limit.
const guestThreads = 16

func labels(opts wall.StartOptions) map[string]string {
	return map[string]string{sandboxLabel: opts.Box.ID.String(), workspaceLabel: opts.Spec.Workspace}
}

// randomDir returns a path for the directory in which the container holds the sandbox's files until the guest has
// mounted them. The path is random so that no symlink or volume in the image can make the engine put something else
// there.
func randomDir() string { return "/.paddock-" + strings.ToLower(rand.Text()) }

// newContainer returns a container configuration that still lacks an entry point. It takes only files from the image,
// and sets every option that matters, so that the engine's defaults have no effect.
func newContainer(client *dockerapi.Client, image dockerapi.Image, labels map[string]string) dockerapi.Container {
	config := dockerapi.Container{
		Image: image.ID, User: "0:0", WorkingDir: "/", Cmd: []string{guest.Name}, Labels: labels,
		OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		HostConfig: dockerapi.HostConfig{
			NetworkMode: "none", IpcMode: "private", CgroupnsMode: "private",
			// If the engine remapped the ids, the guest could not own the user's files.
			UsernsMode: "host",
			CapDrop:    []string{"ALL"},
			CapAdd:     []string{"SYS_ADMIN", "NET_ADMIN", "NET_BIND_SERVICE", "DAC_OVERRIDE", "SETUID", "SETGID", "SETPCAP"},
			// The engine's profiles would forbid the guest's mounts. The guest confines the commands itself, with a
			// new /proc. It also sets no_new_privs for them. That is not asked of the engine, because Docker from the
			// snap could then not start the guest at all.
			SecurityOpt: []string{"seccomp=unconfined", "apparmor=unconfined", "label=disable"},
			MaskedPaths: []string{}, ReadonlyPaths: []string{},
			Tmpfs: map[string]string{}, AutoRemove: true,
		},
	}
	config.Healthcheck.Test = []string{"NONE"}
	// The container's output is the link, which carries all of the commands' traffic, so it must not be logged.
	config.HostConfig.LogConfig.Type = "none"
	empty := "size=4k"
	if client.Podman {
		empty += ",notmpcopyup"
		config.HostConfig.SecurityOpt = append(config.HostConfig.SecurityOpt, "unmask=ALL")
	}
	// The image's environment variables are blanked for the guest. They are meant for the commands, which get them
	// over the link.
	for _, entry := range image.Config.Env {
		if name, _, _ := strings.Cut(entry, "="); name != "" && name != "GOMAXPROCS" {
			config.Env = append(config.Env, name+"=")
		}
	}
	config.Env = append(config.Env, "GOMAXPROCS=2")
	// A tmpfs on each of the image's volumes stops the engine from creating a volume there. It hides nothing, because
	// the guest uses the image without the mounts on top of it.
	for dir := range image.Config.Volumes {
		dir = path.Join("/", dir)
		if dir != "/" {
			config.HostConfig.Tmpfs[dir] = empty
		}
	}
	return config
}

// containerConfig returns the sandbox's complete container configuration, with its files and its limits.
func (e *enclosure) containerConfig(opts wall.StartOptions) dockerapi.Container {
	config := newContainer(e.client, e.image.Image, labels(opts))
	e.files.configure(&config)
	if e.limits.PIDs > 0 {
		config.HostConfig.PidsLimit = int64(e.containerLimits().PIDs)
	}
	if e.limits.CPUs > 0 {
		config.HostConfig.CPUQuota, config.HostConfig.CPUPeriod = cgroup.Quota(e.limits.CPUs)
	}
	config.HostConfig.Memory, config.HostConfig.MemorySwap = e.limits.Memory, e.limits.Memory
	// The last argument tells the guest whether to start its threads up front.
	config.Cmd = append(config.Cmd, strconv.FormatBool(e.limits.PIDs > 0))
	return config
}
