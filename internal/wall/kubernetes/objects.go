package kubernetes

import (
	"crypto/rand"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
)

const (
	containerName = "sandbox"
	// podLabel is a label whose value is the pod's name. The pod's NetworkPolicy selects the pod by it.
	podLabel = "paddock.pod"
)

// These types are the parts of the Kubernetes API that paddock sends. The parts that it reads are in status.go.
type (
	object[Spec podSpec | policySpec] struct {
		APIVersion string   `json:"apiVersion"`
		Kind       string   `json:"kind"`
		Metadata   metadata `json:"metadata"`
		Spec       Spec     `json:"spec"`
	}
	metadata struct {
		Name        string            `json:"name"`
		Namespace   string            `json:"namespace,omitempty"`
		UID         string            `json:"uid,omitempty"`
		Deleted     string            `json:"deletionTimestamp,omitempty"`
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
		Owners      []owner           `json:"ownerReferences,omitempty"`
	}
	owner struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Name       string `json:"name"`
		UID        string `json:"uid"`
	}
	policySpec struct {
		Selector struct {
			Labels map[string]string `json:"matchLabels"`
		} `json:"podSelector"`
		Types []string `json:"policyTypes"`
	}
	podSpec struct {
		Containers   []container       `json:"containers"`
		Volumes      []volume          `json:"volumes"`
		Restart      string            `json:"restartPolicy"`
		Grace        int               `json:"terminationGracePeriodSeconds"`
		Token        bool              `json:"automountServiceAccountToken"`
		ServiceLinks bool              `json:"enableServiceLinks"`
		DNS          string            `json:"dnsPolicy"`
		RuntimeClass string            `json:"runtimeClassName,omitempty"`
		NodeSelector map[string]string `json:"nodeSelector,omitempty"`
		OS           struct {
			Name string `json:"name"`
		} `json:"os"`
	}
	volume struct {
		Name     string   `json:"name"`
		EmptyDir struct{} `json:"emptyDir"`
	}
	container struct {
		Name                     string                       `json:"name"`
		Image                    string                       `json:"image"`
		Pull                     string                       `json:"imagePullPolicy"`
		Command                  []string                     `json:"command"`
		Dir                      string                       `json:"workingDir"`
		Mounts                   []mount                      `json:"volumeMounts"`
		Resources                map[string]map[string]string `json:"resources"`
		Security                 security                     `json:"securityContext"`
		TerminationMessagePolicy string                       `json:"terminationMessagePolicy"`
	}
	mount struct {
		Name string `json:"name"`
		Path string `json:"mountPath"`
	}
	security struct {
		User         int                 `json:"runAsUser"`
		Group        int                 `json:"runAsGroup"`
		Escalation   bool                `json:"allowPrivilegeEscalation"`
		Capabilities map[string][]string `json:"capabilities"`
		Seccomp      profile             `json:"seccompProfile"`
		AppArmor     profile             `json:"appArmorProfile"`
	}
	profile struct {
		Type string `json:"type"`
	}
)

// podName returns a new random name for a pod, which includes a recognizable form of the sandbox's name.
func podName(sandbox string) string {
	const maxPart = 40
	words := strings.FieldsFunc(strings.ToLower(sandbox), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	part := strings.Join(words, "-")
	return "paddock-" + part[:min(len(part), maxPart)] + "-" + strings.ToLower(rand.Text()[:8])
}

func labels(name string) map[string]string {
	return map[string]string{"app.kubernetes.io/managed-by": "paddock", podLabel: name}
}

// newPod returns the pod's manifest. The manifest contains none of the user's secrets, environment variables or paths.
func newPod(name string, opts wall.StartOptions) object[podSpec] {
	wanted := opts.Spec
	quantities := map[string]string{}
	if wanted.Limits.Memory > 0 {
		quantities["memory"] = strconv.FormatInt(wanted.Limits.Memory, 10)
	}
	if wanted.Limits.CPUs > 0 {
		quantities["cpu"] = strconv.Itoa(int(math.Round(wanted.Limits.CPUs*1000))) + "m"
	}
	manifest := object[podSpec]{APIVersion: "v1", Kind: "Pod", Metadata: metadata{Name: name, Labels: labels(name), Annotations: map[string]string{
		"paddock.sandbox": opts.Box.ID.String(),
		// These annotations ask autoscalers not to evict the pod, because its volume may hold the only copy of some
		// work.
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
		"karpenter.sh/do-not-disrupt":                    "true",
	}}}
	manifest.Spec = podSpec{
		// A restarted container keeps its volume, whereas a failed pod would lose it.
		Restart: "OnFailure", Grace: 5, DNS: "Default", Volumes: []volume{{Name: "paddock"}},
		RuntimeClass: wanted.Cluster.RuntimeClass, NodeSelector: map[string]string{"kubernetes.io/os": "linux"},
		Containers: []container{{
			Name: containerName, Image: wanted.Image, Pull: "IfNotPresent", Dir: "/", TerminationMessagePolicy: "FallbackToLogsOnError",
			Command:   pod.ContainerCommand(wanted.Cluster.Linger, opts.Host.UID, opts.Host.GID),
			Mounts:    []mount{{"paddock", pod.Dir}},
			Resources: map[string]map[string]string{"requests": quantities, "limits": quantities},
			// These privileges are for the init process and the guest. The runtime's profiles would forbid the guest's
			// mounts. The guest confines the commands itself.
			Security: security{Seccomp: profile{"Unconfined"}, AppArmor: profile{"Unconfined"}, Capabilities: map[string][]string{
				"drop": {"ALL"},
				"add":  {"SYS_ADMIN", "NET_ADMIN", "DAC_OVERRIDE", "CHOWN", "FOWNER", "KILL", "SETUID", "SETGID", "SETPCAP", "NET_BIND_SERVICE"},
			}},
		}},
	}
	manifest.Spec.OS.Name = "linux"
	maps.Copy(manifest.Spec.NodeSelector, wanted.Cluster.NodeSelector)
	return manifest
}

// newPolicy returns a NetworkPolicy that denies a pod all traffic. The pod owns the policy, so the cluster deletes
// them together.
func newPolicy(of metadata) object[policySpec] {
	policy := object[policySpec]{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy", Metadata: metadata{
		Name: of.Name, Labels: labels(of.Name), Owners: []owner{{"v1", "Pod", of.Name, of.UID}},
	}}
	policy.Spec.Selector.Labels = map[string]string{podLabel: of.Name}
	policy.Spec.Types = []string{"Ingress", "Egress"}
	return policy
}
