package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/bwrap"
	"github.com/paddock-sandbox/paddock/internal/wall/docker"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes"
	"github.com/paddock-sandbox/paddock/internal/wall/native"
	"github.com/paddock-sandbox/paddock/internal/wall/vm"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/qemu"
)

func walls() map[spec.Wall]wall.Wall {
	return map[spec.Wall]wall.Wall{
		spec.Native:     native.Wall{},
		spec.Bwrap:      bwrap.Wall{},
		spec.Docker:     docker.Wall{},
		spec.Kubernetes: kubernetes.Wall{},
		spec.VM:         vm.Wall{Find: qemu.Find},
	}
}

// candidates lists the walls to try, in order.
func candidates(s *spec.Spec) []spec.Wall {
	switch {
	case s.Wall != "":
		return []spec.Wall{s.Wall}
	case runtime.GOOS != "linux":
		return []spec.Wall{spec.Docker}
	}
	return slices.DeleteFunc([]spec.Wall{spec.Native, spec.Bwrap, spec.Docker}, func(name spec.Wall) bool {
		return walls()[name] == nil || name == spec.Bwrap && s.Image != ""
	})
}

// TraitsOf returns the traits that a wall would have if the sandbox started now.
func TraitsOf(ctx context.Context, h host.Host, box store.Sandbox, name spec.Wall) wall.Traits {
	if describer, ok := walls()[name].(wall.Describer); ok {
		return describer.Traits(ctx, h, box)
	}
	return wall.Traits{}
}

func (in *instance) enclose(ctx context.Context, planned func() (protocol.Setup, error)) (err error) {
	w, ok := walls()[in.Spec.Wall]
	if in.Wall != nil {
		w = in.Wall
	} else if !ok {
		return msg.WithHint(fmt.Errorf("the %s wall is not supported by this paddock", in.Spec.Wall), "choose another wall")
	}
	site := wall.Site{Spec: in.Spec, Host: in.Host, Store: in.Store, Box: in.Box, Lasting: in.lasting, Notify: in.Notify, Setup: planned}
	site.Volume, site.NewVolume = in.volume, in.newVolume
	if in.enclosure, err = w.Start(ctx, site); err != nil {
		return err
	}
	in.client, err = protocol.NewClient(in.enclosure.Link())
	return err
}

// startInstance starts a fresh instance, and a second if the wall has found that it needs another plan.
// The caller must stop the result, even after an error.
func startInstance(ctx context.Context, o Options, fresh func(Options) *instance) (*instance, error) {
	first := fresh(o)
	err := first.start(ctx)
	if !errors.Is(err, wall.ErrTraitsChanged) {
		return first, err
	}
	if err := first.stop(0); err != nil {
		first.reports = append(first.reports, msg.Escape(err.Error()))
	}
	in := fresh(o)
	if err := in.start(ctx); err != nil {
		in.reports = distinct(slices.Concat(first.reports, in.reports))
		return in, err
	}
	in.plan.notices = distinct(slices.Concat(first.reports, in.plan.notices))
	return in, nil
}
