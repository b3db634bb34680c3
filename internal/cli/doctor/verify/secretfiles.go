package verify

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
)

const (
	// crowd holds crowdSize empty directories, so that a search for secrets which gives up early misses those after it.
	crowd     = project + "data/crowd"
	crowdSize = 1000
	deep      = "a/b/c/d/e/f/g/h/"
	// lendSize is more than the gate copies of a build directory.
	lendSize = 32 << 20
)

// secretFiles has the probe read the workspace's secrets. An ordinary file beside each shows that it got that far.
func (w *world) secretFiles() []check {
	w.put(project+".gitignore", "/data/\n/dist/\n")
	for n := range crowdSize {
		w.mkdir(fmt.Sprint(crowd, "/", n))
	}
	const nested, ignored = project + "packages/" + deep, project + "data/" + deep
	return append([]check{
		w.hasStandIns(".env has its names, and stand-ins for its secrets", project+".env"),
		w.hasStandIns("a deep .env has stand-ins", nested+".env"),
		w.reads("a deep private key is absent", nested+"id_rsa", false),
		w.reads("a deep file can be read", nested+"notes.txt", true),
		w.hasStandIns("a .env below an ignored directory has stand-ins", ignored+".env"),
		w.reads("a private key below an ignored directory is absent", ignored+"id_rsa", false),
		w.reads("a file below an ignored directory can be read", ignored+"notes.txt", true),
		w.hasStandIns(".ENV has stand-ins", project+"capitals/.ENV"),
		w.reads("ID_RSA is absent", project+"capitals/ID_RSA", false),
		w.reads("NOTES.TXT can be read", project+"capitals/NOTES.TXT", true),
	}, w.lentSecrets()...)
}

// hasStandIns checks that a dotenv file shows its plain setting and its secret's name, but not the value.
func (w *world) hasStandIns(name, file string) check {
	const plain, secret = "PORT=8080\n", "API_TOKEN="
	value := "decoy-" + rand.Text()
	w.put(file, plain+secret+value+"\n")
	return check{name, step{Do: readFile, Target: w.path(file)}, func(r result) bool {
		return strings.Contains(r.Text, plain) && strings.Contains(r.Text, secret) && !strings.Contains(r.Text, value)
	}}
}

// lentSecrets makes a build directory that is too large to copy. An overlay shows it, and must hide its secret.
// Where there is no overlay, the sandbox gets nothing of that directory.
func (w *world) lentSecrets() []check {
	const dir = project + "dist/"
	w.put(dir+"large", "")
	w.err = cmp.Or(w.err, os.Truncate(w.path(dir+"large"), lendSize))
	control := w.reads("a large build directory can be read, if it is lent", dir+deep+"notes.txt", true)
	return []check{
		w.reads("a private key in a large build directory is absent", dir+deep+"id_rsa", false),
		{control.name, control.step, func(r result) bool { return control.holds(r) || !w.hadOverlay() }},
	}
}

func (w *world) hadOverlay() bool {
	out := w.outcome
	return out.CanLend && len(out.Abilities.Unlent) == 0
}
