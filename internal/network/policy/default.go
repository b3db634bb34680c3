package policy

// Default returns the layer that allows the main code hosts and package sources. It leaves out the sources of Go
// modules, npm, apt and conda, which package pkgsources reads from the host's settings.
func Default() Layer {
	const ssh = 22
	defaults := Layer{Name: "default"}
	add := func(port uint16, reason string, names ...string) {
		for _, name := range names {
			defaults.Rules = append(defaults.Rules, Rule{Action: Allow, Reason: reason, name: name, port: port})
		}
	}
	add(ssh, "git over ssh", "github.com", "gitlab.com", "bitbucket.org", "codeberg.org")
	add(httpsPort, "git over HTTPS", "github.com", "gitlab.com", "bitbucket.org", "codeberg.org")
	add(httpsPort, "git over ssh on port 443", "ssh.github.com", "altssh.gitlab.com", "altssh.bitbucket.org")
	add(httpsPort, "code hosts' APIs", "api.github.com", "api.bitbucket.org")
	add(httpsPort, "GitHub's archives, raw files, releases and large files",
		"codeload.github.com", "raw.githubusercontent.com", "objects.githubusercontent.com",
		"release-assets.githubusercontent.com", "lfs.github.com", "github-cloud.githubusercontent.com")
	add(httpsPort, "Python packages", "pypi.org", "files.pythonhosted.org")
	add(httpsPort, "Rust crates", "crates.io", "index.crates.io", "static.crates.io")
	add(httpsPort, "Rust toolchains", "static.rust-lang.org")
	add(httpsPort, "Ruby gems", "rubygems.org", "index.rubygems.org")
	add(httpsPort, "Maven Central", "repo.maven.apache.org", "repo1.maven.org")
	add(httpsPort, "Gradle and its plugins", "services.gradle.org", "plugins.gradle.org", "plugins-artifacts.gradle.org")
	add(httpsPort, "Node's headers, for native modules", "nodejs.org")
	add(httpsPort, "NuGet packages", "api.nuget.org")
	add(httpsPort, "PHP packages", "packagist.org", "repo.packagist.org")
	add(httpsPort, "Elixir and Erlang packages", "repo.hex.pm", "builds.hex.pm")
	add(httpsPort, "Dart packages", "pub.dev")
	add(httpsPort, "Haskell packages", "hackage.haskell.org")
	return defaults
}
