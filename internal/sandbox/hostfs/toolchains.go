package hostfs

// A toolchain is an installer's directory whose layout the general rules would not find, or not find safely.
// Its lists are words: patterns below the root, or below the home if they start with "~/".
type toolchain struct {
	// variable names the root on the host. Without it, roots holds the usual places below the home,
	// where "data" stands for XDG_DATA_HOME.
	variable, roots string
	// private keeps the variable from being set inside, where the tool must write to its default place.
	private bool
	// always shows it even if nothing on PATH leads there: its launcher may be in /usr/bin or in the workspace.
	always      bool
	show, hide  string
	jdks, shims string
	// versions is a TOML file below XDG_CONFIG_HOME whose [tools] table says what the shims run.
	versions string
	// env holds more variables to set inside.
	env string
}

var toolchains = [...]toolchain{
	{variable: "CARGO_HOME", roots: ".cargo", private: true, show: "bin env", hide: "credentials credentials.toml config config.toml"},
	// Shown one by one, so that more can be installed beside them.
	{variable: "RUSTUP_HOME", roots: ".rustup", always: true, show: "toolchains/* settings.toml"},
	{variable: "UV_PYTHON_INSTALL_DIR", roots: "data/uv/python", always: true, show: "*"},

	// The hook would fail every pip install, by writing new shims.
	{variable: "PYENV_ROOT", roots: ".pyenv", show: ".", hide: "pyenv.d/exec/pip-rehash.bash versions/*/pip.conf"},
	{variable: "RBENV_ROOT", roots: ".rbenv", show: ".", hide: "vars"},
	{variable: "NODENV_ROOT", roots: ".nodenv", show: ".", hide: "vars versions/*/etc/npmrc"},
	{variable: "GOENV_ROOT", roots: ".goenv", show: "."},
	{variable: "JENV_ROOT", roots: ".jenv", show: ". versions/*", jdks: "versions/*"},
	{variable: "NVM_DIR", roots: ".nvm .config/nvm", show: "versions alias nvm.sh nvm-exec", hide: "versions/node/*/etc/npmrc"},
	{variable: "FNM_DIR", roots: "data/fnm .fnm", show: "fnm node-versions aliases", hide: "node-versions/*/installation/etc/npmrc"},
	{variable: "VOLTA_HOME", roots: ".volta", show: "bin tools layout.v*", shims: "bin/node", hide: "tools/image/node/*/etc/npmrc"},
	{variable: "PNPM_HOME", roots: "data/pnpm", private: true, show: "bin global nodejs .tools"},
	{variable: "BUN_INSTALL", roots: ".bun", private: true, show: "bin install/global/node_modules"},
	{
		variable: "ASDF_DATA_DIR", roots: ".asdf", show: "bin lib shims installs plugins asdf.sh ~/.tool-versions",
		hide: "installs/*/*/etc/npmrc", jdks: "installs/java/*",
	},
	{
		variable: "MISE_DATA_DIR", roots: "data/mise", show: "shims installs plugins ~/.tool-versions",
		hide: "installs/*/*/etc/npmrc", jdks: "installs/java/*", shims: "shims/*", versions: "mise/config.toml",
		// The host's record of trusted projects stays outside, and inside there is nothing for it to protect.
		env: "MISE_TRUSTED_CONFIG_PATHS=/",
	},
	{variable: "SDKMAN_DIR", roots: ".sdkman", show: "candidates", hide: "candidates/gradle/*/init.d", jdks: "candidates/java/*"},
	{variable: "DOTNET_ROOT", roots: ".dotnet", show: "dotnet host sdk sdk-manifests shared packs templates tools"},
	{variable: "OPAMROOT", roots: ".opam", show: "."},
	{roots: ".rvm", show: "bin gems rubies scripts"},
	{roots: ".ghcup", show: "bin ghc hls share"},
	{roots: ".elan", show: "bin toolchains settings.toml"},
	{roots: ".linuxbrew", show: "bin sbin lib opt share include Cellar"},
	{roots: ".claude/local", show: "claude node_modules"},
}

// A bundle is a kind of installation that is known by a file in it, wherever it lies, and is shown whole.
type bundle struct {
	marker, hide string
}

var bundles = [...]bundle{
	{marker: "pkg/tool"},    // Go
	{marker: "lib/jvm.cfg"}, // Java
	{marker: "jre/lib/rt.jar"},
	{marker: "bin/m2.conf"}, // Maven
	{marker: "conda-meta", hide: `.condarc condarc condarc.d .mambarc pkgs conda-meta/state etc/npmrc pip.conf
		envs/*/.condarc envs/*/conda-meta/state`},
}

// prefixParts are what a program in PREFIX/bin may need from beside that directory.
const prefixParts = "bin lib lib64 libexec include share pyvenv.cfg"

// bundleSettings can hold credentials in any installation.
const bundleSettings = "conf/settings.xml lib/node_modules/npm/npmrc etc/npmrc pip.conf"

// projectMarkers tell somebody's work from an installation.
const projectMarkers = ".git .hg .jj .svn"
