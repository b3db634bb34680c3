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

// The labels of containers and volumes. Only a container that has a volume has the last.
const (
	sandboxLabel   = "paddock.sandbox"
	workspaceLabel = "paddock.workspace"
	volumeLabel    = "paddock.volume"
)

// guestThreads is added to a limit on processes. The guest starts that many at once, and so needs none when they have run out.
const guestThreads = 16

func labels(site wall.Site) map[string]string {
	return map[string]string{sandboxLabel: site.Box.ID.String(), workspaceLabel: site.Spec.Workspace}
}

// randomDir names the directory in which a container has its files until the guest has placed them.
// It is random so that no link or volume of the image can lead the engine to put something else there.
func randomDir() string { return "/.paddock-" + strings.ToLower(rand.Text()) }

// newContainer leaves nothing to the image but its files, and nothing that matters to the engine's defaults. It has no program yet.
func newContainer(client *dockerapi.Client, image dockerapi.Image, labels map[string]string) dockerapi.Container {
	c := dockerapi.Container{
		Image: image.ID, User: "0:0", WorkingDir: "/", Cmd: []string{guest.Name}, Labels: labels,
		OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		HostConfig: dockerapi.HostConfig{
			NetworkMode: "none", IpcMode: "private", CgroupnsMode: "private",
			// With ids of the engine's own choice, the guest could not own the user's files.
			UsernsMode: "host",
			CapDrop:    []string{"ALL"},
			CapAdd:     []string{"SYS_ADMIN", "NET_ADMIN", "NET_BIND_SERVICE", "DAC_OVERRIDE", "SETUID", "SETGID", "SETPCAP"},
			// The engine's profiles forbid the guest's mounts. It confines the commands itself, in a /proc of its own.
			// It also sets no_new_privs for them, with which Docker from the snap could not start the guest at all.
			SecurityOpt: []string{"seccomp=unconfined", "apparmor=unconfined", "label=disable"},
			MaskedPaths: []string{}, ReadonlyPaths: []string{},
			Tmpfs: map[string]string{}, AutoRemove: true,
		},
	}
	c.Healthcheck.Test = []string{"NONE"}
	// The output is the link: every byte of the commands' traffic.
	c.HostConfig.LogConfig.Type = "none"
	empty := "size=4k"
	if client.Podman {
		empty += ",notmpcopyup"
		c.HostConfig.SecurityOpt = append(c.HostConfig.SecurityOpt, "unmask=ALL")
	}
	// The image's variables are for the commands, which get them over the link.
	for _, entry := range image.Config.Env {
		if name, _, _ := strings.Cut(entry, "="); name != "" && name != "GOMAXPROCS" {
			c.Env = append(c.Env, name+"=")
		}
	}
	c.Env = append(c.Env, "GOMAXPROCS=2")
	// This keeps the engine from making a volume. The guest takes the image without what is mounted on it.
	for dir := range image.Config.Volumes {
		if dir = path.Join("/", dir); dir != "/" {
			c.HostConfig.Tmpfs[dir] = empty
		}
	}
	return c
}

func (e *enclosure) container(site wall.Site) dockerapi.Container {
	c := newContainer(e.client, e.image.Image, labels(site))
	e.files.configure(&c)
	if e.limits.PIDs > 0 {
		c.HostConfig.PidsLimit = int64(e.asked().PIDs)
	}
	if e.limits.CPUs > 0 {
		c.HostConfig.CPUQuota, c.HostConfig.CPUPeriod = cgroup.Quota(e.limits.CPUs)
	}
	c.HostConfig.Memory, c.HostConfig.MemorySwap = e.limits.Memory, e.limits.Memory
	c.Cmd = append(c.Cmd, strconv.FormatBool(e.limits.PIDs > 0))
	return c
}
