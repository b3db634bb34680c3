package config

import (
	"errors"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

const (
	// defaultLinger lets a pod survive a night with the laptop closed.
	defaultLinger = 24 * time.Hour
	// minLinger leaves time for a few heartbeats.
	minLinger = 5 * time.Second
)

// clusterKeys lists the settings that only the kubernetes wall uses.
func clusterKeys() []modfile.Key {
	return []modfile.Key{modfile.KubeContext, modfile.KubeNamespace, modfile.KubeRuntimeClass, modfile.KubeNodeSelector, modfile.KubeLinger}
}

// setCluster applies any of the clusterKeys.
func (b *builder) setCluster(s Setting) (err error) {
	c, value := &b.Cluster, s.Args[0]
	if value == "" {
		return s.fail(errors.New("the value is empty"), "give one, or leave the setting out")
	}
	switch s.Key {
	case modfile.KubeContext:
		c.Context = value
	case modfile.KubeNamespace:
		c.Namespace = value
	case modfile.KubeRuntimeClass:
		c.RuntimeClass = value
	case modfile.KubeNodeSelector:
		c.NodeSelector = map[string]string{}
		for pair := range strings.SplitSeq(value, ",") {
			label, wanted, ok := strings.Cut(pair, "=")
			if !ok || label == "" {
				return s.invalidValue("a node selector", "write LABEL=VALUE[,LABEL=VALUE]")
			}
			c.NodeSelector[label] = wanted
		}
	default:
		if c.Linger, err = parseDuration(value); err != nil || c.Linger < minLinger {
			return s.invalidValue("a duration of 5s or more", "give one such as 30m or 2d")
		}
	}
	return nil
}

// checkCluster refuses a --kube-* flag on another wall, where it would do nothing. A file or an environment variable
// may hold settings for a wall that is not in use.
func (b *builder) checkCluster() error {
	for _, key := range clusterKeys() {
		if s, ok := b.last(key); ok && s.isFlag() && b.Wall != spec.Kubernetes {
			return s.fail(errors.New("that is for the kubernetes wall"), "add --wall kubernetes")
		}
	}
	return nil
}
