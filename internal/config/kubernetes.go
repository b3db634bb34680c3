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
func (b *builder) setCluster(setting Setting) (err error) {
	cluster, value := &b.Cluster, setting.Args[0]
	if value == "" {
		return setting.fail(errors.New("the value is empty"), "give one, or leave the setting out")
	}
	switch setting.Key {
	case modfile.KubeContext:
		cluster.Context = value
	case modfile.KubeNamespace:
		cluster.Namespace = value
	case modfile.KubeRuntimeClass:
		cluster.RuntimeClass = value
	case modfile.KubeNodeSelector:
		cluster.NodeSelector = map[string]string{}
		for pair := range strings.SplitSeq(value, ",") {
			label, wanted, ok := strings.Cut(pair, "=")
			if !ok || label == "" {
				return setting.invalidValue("a node selector", "write LABEL=VALUE[,LABEL=VALUE]")
			}
			cluster.NodeSelector[label] = wanted
		}
	default:
		if cluster.Linger, err = parseDuration(value); err != nil || cluster.Linger < minLinger {
			return setting.invalidValue("a duration of 5s or more", "give one such as 30m or 2d")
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
