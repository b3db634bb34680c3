version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gochecknoinits
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - (net/http.ResponseWriter).Write
    forbidigo:
      forbid:
        - pattern: ^t\.Skip(f|Now)?$
          msg: use lab.Skip, which CI turns into a failure
        - pattern: ^(unix|syscall)\.Flock$
          msg: use safefs.LockPath or safefs.LockFile
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck, disableChecksOnMethods]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: internal/(lab/(lab|wall)|sys/safefs/lock)\.go
        linters: [forbidigo]
      # A test builds its few lines of text in the plainest way.
      - path: _test\.go
        linters: [modernize]
        text: stringsbuilder
      # A test's server finds out about a failed write from the client's assertion.
      - path: _test\.go
        linters: [errcheck]
        text: (io\.(Copy|CopyN|WriteString)|\.Write|\.Serve|\.ServeTLS|Deadline)` is not checked

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/paddock-sandbox/paddock

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
