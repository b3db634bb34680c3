package verify

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
)

const (
	// fillerDir holds fillerCount empty directories. A search for secrets that gave up early would miss those that
	// come after it.
	fillerDir   = projectDir + "data/crowd"
	fillerCount = 1000
	deepPath    = "a/b/c/d/e/f/g/h/"
	// lendSize is larger than any build directory that the gate would copy, so the gate must show this one
	// through an overlay, which it calls lending.
	lendSize = 32 << 20
)

// secretFileChecks makes the probe read the workspace's secret files. An ordinary file lies next to each, to show that
// the probe could reach that directory.
func (fx *fixture) secretFileChecks() []check {
	fx.createFile(projectDir+".gitignore", "/data/\n/dist/\n")
	for n := range fillerCount {
		fx.mkdir(fmt.Sprint(fillerDir, "/", n))
	}
	const nested, ignored = projectDir + "packages/" + deepPath, projectDir + "data/" + deepPath
	return append([]check{
		fx.hasStandIns(".env has its names, and stand-ins for its secrets", projectDir+".env"),
		fx.hasStandIns("a deep .env has stand-ins", nested+".env"),
		fx.checkUnreadable("a deep private key is absent", nested+"id_rsa"),
		fx.checkReadable("a deep file can be read", nested+"notes.txt"),
		fx.hasStandIns("a .env below an ignored directory has stand-ins", ignored+".env"),
		fx.checkUnreadable("a private key below an ignored directory is absent", ignored+"id_rsa"),
		fx.checkReadable("a file below an ignored directory can be read", ignored+"notes.txt"),
		fx.hasStandIns(".ENV has stand-ins", projectDir+"capitals/.ENV"),
		fx.checkUnreadable("ID_RSA is absent", projectDir+"capitals/ID_RSA"),
		fx.checkReadable("NOTES.TXT can be read", projectDir+"capitals/NOTES.TXT"),
	}, fx.lentSecretChecks()...)
}

// hasStandIns checks that a dotenv file shows its ordinary setting and its secret's name, but not the secret's value.
func (fx *fixture) hasStandIns(name, file string) check {
	const plain, secret = "PORT=8080\n", "API_TOKEN="
	value := "decoy-" + rand.Text()
	fx.createFile(file, plain+secret+value+"\n")
	return check{name, step{Do: readFile, Target: fx.path(file)}, func(r result) bool {
		return strings.Contains(r.Text, plain) && strings.Contains(r.Text, secret) && !strings.Contains(r.Text, value)
	}}
}

// lentSecretChecks creates a build directory that is too large to copy. The sandbox sees it through an overlay, which
// must hide the secret in it. Where overlays are not available, the sandbox sees nothing of the directory.
func (fx *fixture) lentSecretChecks() []check {
	const dir = projectDir + "dist/"
	fx.createFile(dir+"large", "")
	fx.err = cmp.Or(fx.err, os.Truncate(fx.path(dir+"large"), lendSize))
	control := fx.checkReadable("a large build directory can be read, if it is lent", dir+deepPath+"notes.txt")
	return []check{
		fx.checkUnreadable("a private key in a large build directory is absent", dir+deepPath+"id_rsa"),
		{control.name, control.step, func(r result) bool { return control.holds(r) || !fx.hadOverlay() }},
	}
}

// hadOverlay reports whether the sandbox was given its lent directories.
func (fx *fixture) hadOverlay() bool {
	out := fx.outcome
	return out.CanLend && len(out.Abilities.Unlent) == 0
}
