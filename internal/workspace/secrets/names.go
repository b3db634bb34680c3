// Package secrets is the one list of what a sandbox must not read, for the workspace and for the toolchains.
// It knows a secret by its name or by its content, and makes a copy of a settings file with stand-ins in
// place of the credentials. It never touches the disk, and is safe for concurrent use.
//
// Start with [ByName] in names.go, which has the lists. [InContent] checks content, and [Scrub] makes the copy.
package secrets

import "strings"

// Kind says what a sandbox sees of a file.
type Kind uint8

// The kinds of file.
const (
	// None is an ordinary file.
	None Kind = iota
	// Hidden is absent inside.
	Hidden
	// Scrubbed is shown as [Scrub] returns it.
	Scrubbed
)

// ByName judges the last name in a slash path, which must be folded to lower case. The caller asks about each
// directory above it too. In a dependency directory only dotenv files, logins and ssh keys count, since packages ship
// certificates, test keys and modules called secrets.
func ByName(foldedPath string, isDir, inDependency bool) Kind {
	kind, _ := Describe(foldedPath, isDir, inDependency)
	return kind
}

// ByFileName is [ByName] for a file that is not in a dependency directory.
func ByFileName(foldedPath string) Kind {
	const isDir, inDependency = false, false
	return ByName(foldedPath, isDir, inDependency)
}

// Describe is [ByName], and also says in a few words what such a file is.
func Describe(foldedPath string, isDir, inDependency bool) (kind Kind, what string) {
	dir, name := split(foldedPath)
	if isLoginDir(dir, name) {
		return Hidden, "a directory of keys or logins"
	}
	if isDir {
		return None, ""
	}
	if !inDependency && isAnonymousTemp(name) {
		return Hidden, "an editor's temporary file, which may be a copy of a secret"
	}
	original := name
	for range maxBackupLayers {
		shorter := trimBackup(original)
		if shorter == original {
			break
		}
		original = shorter
		if isSecretFile(dir, original, inDependency) || isSecretFile(dir, strings.TrimPrefix(original, "."), inDependency) {
			return Hidden, "a backup or temporary copy of a secret"
		}
	}
	return describeFile(dir, name, inDependency)
}

// IsToolchainSecret reports whether a name in the first levels of a toolchain's installation is to be hidden.
// Nothing there is scrubbed, and directories count like files. A .pem file there is a bundle of certificates
// that the toolchain needs, unless its name says that it is a key.
func IsToolchainSecret(name string) bool {
	name = strings.ToLower(name)
	stem, _, _ := strings.Cut(name, ".")
	switch {
	case stem == "credentials", stem == "secrets", strings.HasPrefix(name, ".env."):
		return true
	case strings.HasSuffix(name, ".env"):
		return name != "go.env"
	case strings.HasSuffix(name, ".pem"):
		return strings.Contains(name, "key")
	case strings.HasSuffix(name, ".key"):
		return true
	case name != "" && name[0] != '.' && !isKeyFile(name) && !isLoginFile("", name):
		// Programs and libraries have all sorts of names, such as kubeconfig and pip.conf.
		return false
	}
	return ByFileName(name) != None
}

func isSecretFile(dir, name string, inDependency bool) bool {
	kind, _ := describeFile(dir, name, inDependency)
	return kind != None
}

func describeFile(dir, name string, inDependency bool) (Kind, string) {
	switch {
	case isLoginFile(dir, name):
		return Hidden, "a login file"
	case strings.HasPrefix(name, ".envrc") && !isExample(name):
		return Hidden, "a script that sets variables"
	case isDotenv(dir, name):
		return Scrubbed, "a dotenv file"
	case name == ".npmrc", name == ".yarnrc", name == ".yarnrc.yml",
		!inDependency && settingsFormat(dir, name) != unknownFormat:
		return Scrubbed, "settings that can hold tokens"
	case inDependency && !isPersonalKey(name):
		return None, ""
	case isKeyFile(name):
		return Hidden, "a private key or a key store"
	case isCredentialsFile(dir, name) && !isExample(name):
		return Hidden, "a file of credentials"
	}
	return None, ""
}

func isLoginDir(dir, name string) bool {
	switch name {
	case ".ssh", ".aws", ".kube", ".gnupg", ".azure", ".gcloud", ".oci", ".password-store":
		return true
	case "gcloud", "gh", "doctl", "rclone", "sops":
		return base(dir) == ".config"
	}
	return false
}

func isLoginFile(dir, name string) bool {
	switch name {
	case ".netrc", "_netrc", ".authinfo", ".pypirc", ".pgpass", ".my.cnf", ".mylogin.cnf", ".git-credentials", ".dockercfg",
		".dockerconfigjson", ".vault-token", ".terraformrc", "credentials.tfrc.json", ".s3cfg", ".boto", ".sentryclirc",
		".databrickscfg", ".credentials.json", ".credentials":
		return true
	case "auth.json", "auth.toml":
		// Elsewhere this is usually the translation of a login page.
		switch strings.TrimPrefix(base(dir), ".") {
		case "", "composer", "codex", "opencode", "containers", "pypoetry":
			return true
		}
	case "config.json":
		return base(dir) == ".docker"
	case "credentials", "credentials.toml":
		return base(dir) == ".cargo" || base(dir) == ".gem"
	case "oauth_creds.json":
		return base(dir) == ".gemini"
	case "terraform.tfstate":
		// This one holds the login to the remote state, and lies in a dependency directory.
		return base(dir) == ".terraform"
	}
	return false
}

func isDotenv(dir, name string) bool {
	switch {
	case name == "go.env", strings.HasSuffix(name, ".d.ts"):
		return false
	case strings.HasPrefix(name, ".env"), strings.HasSuffix(name, ".env"), strings.HasSuffix(name, ".env.local"),
		name == ".flaskenv", name == ".renviron", strings.HasPrefix(name, ".dev.vars"):
		return !isExample(name)
	}
	// Some projects keep their dotenv files, under any name, in .envs or one level below it.
	above, parent := split(dir)
	return (parent == ".envs" || base(above) == ".envs") && !isExample(name)
}

// isPersonalKey reports whether a name is that of a key that no package ships: an ssh key, or Rails' master key.
func isPersonalKey(name string) bool {
	return name == "master.key" || extension(name) == "" && isKeyFile(name)
}

func isKeyFile(name string) bool {
	switch extension(name) {
	case "pem":
		return name != "cacert.pem"
	case "key", "p8", "p12", "pfx", "pkcs8", "pkcs12", "ppk", "jks", "jceks", "bks", "keystore", "keytab", "kdbx",
		"keychain", "keychain-db", "ovpn", "agekey":
		return true
	case "":
		for _, prefix := range [...]string{"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"} {
			if strings.HasPrefix(name, prefix) {
				return true
			}
		}
		return strings.HasPrefix(name, "ssh_host_") && strings.HasSuffix(name, "_key")
	}
	return name == "secring.gpg"
}

func isCredentialsFile(dir, name string) bool {
	ext := extension(name)
	switch ext {
	case "tfstate", "tfvars", "tfplan", "kubeconfig", "publishsettings", "secret", "secrets", "htpasswd":
		return true
	}
	stem, _, _ := strings.Cut(strings.TrimPrefix(name, "."), ".")
	if stem == "secrets" {
		return name != ".secrets.baseline"
	}
	// In a name such as .credentials, what follows the dot is no extension.
	isDotAndStem := stem == name[min(1, len(name)):]
	if !isDataExtension(ext) && !isDotAndStem {
		return false
	}
	switch stem {
	case "credentials", "secret", "kubeconfig", "tfplan", "vault_pass", "vault-pass", "vaultpass", "vault_password", "vault-password",
		"application_default_credentials":
		return true
	}
	if ext == "json" {
		for _, part := range [...]string{"client_secret", "service-account", "service_account", "serviceaccount", "-adminsdk-", "-credentials.", "_credentials.", ".tfvars.", ".tfstate."} {
			if strings.Contains(name, part) {
				return true
			}
		}
	}
	// A directory called secrets is as often a package of source code, so only its data files count.
	inSecretsDir := base(dir) == ".secrets" || base(dir) == "secrets" && name[0] != '.'
	isAWSDownload := strings.HasSuffix(name, "accesskeys.csv")
	return inSecretsDir || isAWSDownload
}

func isDataExtension(ext string) bool {
	switch ext {
	case "", "txt", "json", "yml", "yaml", "toml", "ini", "cfg", "conf", "xml", "csv", "properties", "db":
		return true
	}
	return false
}

// isExample reports whether a word in the name marks it as an example, as in .env.example or sample.env.
func isExample(name string) bool {
	for name != "" {
		end := strings.IndexAny(name, ".-_")
		if end < 0 {
			end = len(name)
		}
		switch name[:end] {
		case "example", "examples", "sample", "template", "tmpl", "tpl", "dist", "schema":
			return true
		}
		name = name[min(end+1, len(name)):]
	}
	return false
}

// A format is the syntax of a file that can be scrubbed.
type format uint8

const (
	unknownFormat format = iota
	// lineFormat has one setting on each line: INI, TOML, YAML and Java's properties.
	lineFormat
	jsonFormat
	xmlFormat
)

// settingsFormat returns the format of a file that mixes credentials with settings that the sandbox needs, and
// unknownFormat for any other file.
func settingsFormat(dir, name string) format {
	switch name {
	case ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", ".bunfig.toml", "pip.conf", "pip.ini", "uv.toml", ".condarc", ".gemrc",
		"gradle.properties", ".aider.conf.yml", "mise.local.toml", ".mise.local.toml":
		return lineFormat
	case "config", "config.toml":
		if parent := base(dir); parent == ".bundle" || parent == ".cargo" || parent == ".codex" {
			return lineFormat
		}
	case ".mcp.json", "mcp.json", "mcp_config.json", "opencode.json", "opencode.jsonc", ".claude.json":
		return jsonFormat
	case "settings.json", "settings.local.json":
		if parent := base(dir); parent == ".claude" || parent == ".gemini" || parent == ".qwen" {
			return jsonFormat
		}
	case "nuget.config":
		return xmlFormat
	case "settings.xml":
		if parent := base(dir); parent == ".mvn" || parent == ".m2" {
			return xmlFormat
		}
	}
	return unknownFormat
}

func split(path string) (dir, name string) {
	slash := strings.LastIndexByte(path, '/')
	return path[:max(slash, 0)], path[slash+1:]
}

func base(path string) string {
	_, name := split(path)
	return name
}

// extension returns what follows the last dot, or "" if there is none.
func extension(name string) string {
	dot := strings.LastIndexByte(name, '.')
	if dot < 0 {
		return ""
	}
	return name[dot+1:]
}
