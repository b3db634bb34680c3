package lab

import (
	"crypto/tls"
	"crypto/x509"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
)

const (
	// clusterPrograms is where .ci/install puts Kubernetes.
	clusterPrograms = "/opt/paddock-ci/kubernetes/bin"
	// The node has a cable of its own to the internet, which routes to its pods too. Nothing enforces a NetworkPolicy.
	nodeRouter, nodeAddress, podRange = "203.0.113.5", "203.0.113.6", "10.244.0.0/24"
	apiServer                         = "https://" + nodeAddress + ":6443"
	adminToken, userToken             = "made-up-admin", "made-up-user"
	// rolePath is from the directory of a package of tests.
	rolePath = "../docs/kubernetes-role.yaml"
)

//go:embed cluster.sh
var clusterScript string

// A cluster is a real Kubernetes of one node, which has the images Bare, Busybox, Debian and Claude.
type cluster struct {
	once   sync.Once
	err    error
	daemon *daemon
	client *http.Client
}

func (c *cluster) start() error {
	c.once.Do(func() { c.err = c.boot() })
	return c.err
}

func (c *cluster) stop() {
	if c.daemon != nil {
		c.daemon.stop()
	}
}

func (c *cluster) boot() (err error) {
	for _, program := range []string{clusterPrograms + "/kubelet", "/usr/bin/containerd", "/usr/lib/cni/ptp"} {
		if _, err := os.Stat(program); err != nil {
			return fmt.Errorf("%w; .ci/install installs it", err)
		}
	}
	var files []string
	for _, image := range []Image{Busybox, Bare, Debian, Claude} {
		file, err := image.File()
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	variables := fmt.Sprintf("programs=%s node=%s router=%s pods=%s admin=%s user=%s busybox=%s images=%q\n",
		clusterPrograms, nodeAddress, nodeRouter, podRange, adminToken, userToken, files[0], strings.Join(files, " "))
	c.daemon, err = startDaemon(variables+clusterScript+"wait", func(dir string) bool {
		_, err := os.Stat(dir + "/waiting")
		return err == nil
	})
	if err != nil {
		return err
	}
	if err := errors.Join(world.internet.reach(c.daemon), os.Symlink(clusterPrograms+"/kubectl", binDir+"/kubectl")); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	c.client = &http.Client{Timeout: Timeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	if !poll(func() bool {
		if certificate, _ := os.ReadFile(c.daemon.dir + "/certificate"); !roots.AppendCertsFromPEM(certificate) {
			return false
		}
		node, _ := c.call(http.MethodGet, "/api/v1/nodes/node", "")
		return strings.Contains(node, "KubeletReady") && !strings.Contains(node, "NoSchedule")
	}) {
		said, _ := os.ReadFile(c.daemon.dir + "/log")
		return fmt.Errorf("the cluster did not come up:\n%s", said[max(0, len(said)-4000):])
	}
	return nil
}

func (c *cluster) call(method, path, body string) (string, error) {
	request, err := http.NewRequest(method, apiServer+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + adminToken}, "Content-Type": {"application/yaml"}}
	response, err := c.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s", method, path, answer)
	}
	return string(answer), err
}

// UseCluster starts the cluster if need be, and gives the user kubectl and the context "lab". That has a namespace
// which is named like the user's home, and in it the Role of the docs and no more. The context "admin" may do anything.
func (l *Lab) UseCluster() {
	l.t.Helper()
	c := &world.cluster
	if err := c.start(); err != nil {
		Skip(l.t, err.Error())
	}
	role, err := os.ReadFile(rolePath)
	l.check(err)
	name := strings.TrimPrefix(l.Home, "/home/")
	core, rbac := "/api/v1/namespaces/"+name, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+name
	for _, object := range [][2]string{
		{"/api/v1/namespaces", "metadata: {name: " + name + "}"},
		{core + "/serviceaccounts", "metadata: {name: default}"},
		{rbac + "/roles", string(role)},
		{rbac + "/rolebindings", "{metadata: {name: paddock}, roleRef: {kind: Role, name: paddock}, subjects: [{kind: User, name: user}]}"},
	} {
		_, err := c.call(http.MethodPost, object[0], object[1])
		l.check(err)
	}
	l.t.Cleanup(func() {
		_, err := c.call(http.MethodDelete, core+"/pods", "")
		l.check(err)
	})
	dir := runDir + "/kube-" + name
	l.check(errors.Join(os.Mkdir(dir, 0o755), os.Chown(dir, l.UID, l.GID), os.WriteFile(dir+"/config", fmt.Appendf(nil, `
current-context: lab
clusters: [{name: lab, cluster: {server: %q, certificate-authority: %s/certificate}}]
users: [{name: user, user: {token: %s}}, {name: admin, user: {token: %s}}]
contexts:
- {name: lab, context: {cluster: lab, user: user, namespace: %[5]s}}
- {name: admin, context: {cluster: lab, user: admin, namespace: %[5]s}}
`, apiServer, c.daemon.dir, userToken, adminToken, name), 0o644), os.Chown(dir+"/config", l.UID, l.GID)))
	l.Setenv("KUBECONFIG", dir+"/config")
	l.Setenv("KUBECACHEDIR", dir)
}
