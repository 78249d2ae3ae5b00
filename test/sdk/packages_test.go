package sdk_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// run returns the output of a program that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	p := testkit.Spawn(t, cmd)
	if code := p.Wait(); code != 0 {
		t.Fatalf("%v exited with %d", cmd, code)
	}
	return p.Stdout()
}

func onlyFile(t *testing.T, dir, pattern string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, pattern))
	if err != nil || len(files) != 1 {
		t.Fatalf("%s matches %v, %v", pattern, files, err)
	}
	return files[0]
}

func TestWheel(t *testing.T) {
	t.Parallel()
	program, dist, project := testkit.NeedPython(t, "zmq", "build", "hatchling"), t.TempDir(), t.TempDir()
	run(t, command(dist, program, "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check",
		"--outdir", dist, inCheckout(t, "sdk/python")))
	run(t, command(dist, program, "-m", "pip", "install", "--isolated", "--no-index", "--no-deps", "--no-compile",
		"--disable-pip-version-check", "--target", project, onlyFile(t, dist, "roq-*.whl")))
	onlyFile(t, project, "roq/py.typed")
	runFirstExample(t, "sdk/python/README.md", program, filepath.Join(project, "first.py"))
}

func TestTarball(t *testing.T) {
	t.Parallel()
	npm, source, project := testkit.NeedProgram(t, "npm"), t.TempDir(), t.TempDir()
	offline := []string{"--offline", "--no-audit", "--no-fund", "--no-update-notifier", "--cache", t.TempDir()}
	copyNodePackage(t, source)
	linkModules(t, source, "zeromq", "@types", ".bin")
	run(t, command(source, npm, append(offline, "pack")...))

	// A link to the tools' zeromq stands in for the one that npm would download.
	zeromq := filepath.Join(project, "zeromq")
	must(t, os.Mkdir(zeromq, 0o750))
	must(t, os.Symlink(inCheckout(t, ".tools/node_modules/zeromq/lib"), filepath.Join(zeromq, "lib")))
	must(t, os.WriteFile(filepath.Join(zeromq, "package.json"), []byte(`{"name": "zeromq", "version": "6.8.0", "main": "lib/index.js"}`), 0o600))
	must(t, os.WriteFile(filepath.Join(project, "package.json"), []byte("{}"), 0o600))
	run(t, command(project, npm, append(offline, "install", zeromq, onlyFile(t, source, "roq-*.tgz"))...))
	example := filepath.Join(project, "first.mjs")
	runFirstExample(t, "sdk/node/README.md", "node", example)

	// The package's types must fit the example, and catch a mistake.
	mistake := "// @ts-expect-error\nawait c.publish('q', 'k', 17);\n"
	must(t, os.WriteFile(example, []byte(firstExample(t, "sdk/node/README.md")+mistake), 0o600))
	run(t, command(project, inCheckout(t, ".tools/node_modules/.bin/tsc"), "--noEmit", "--strict", "--allowJs", "--checkJs", "--skipLibCheck",
		"--module", "nodenext", "--lib", "es2023", "--typeRoots", inCheckout(t, ".tools/node_modules/@types"), "--types", "node", example))
}

func firstExample(t *testing.T, readme string) string {
	t.Helper()
	text, err := os.ReadFile(inCheckout(t, readme))
	must(t, err)
	return string(regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindSubmatch(text)[1])
}

// runFirstExample saves a README's first example as file, and runs it on an open and on a secured cluster.
func runFirstExample(t *testing.T, readme, program, file string) {
	t.Helper()
	for _, secure := range []bool{false, true} {
		cluster := testkit.Start(t, testkit.Options{Secure: secure})
		example := strings.Replace(firstExample(t, readme), `"127.0.0.1"`, `"`+cluster.Node(0).GatewayAddr()+`"`, 1)
		if example == firstExample(t, readme) {
			t.Fatal("the example names no host to replace")
		}
		must(t, os.WriteFile(file, []byte(example), 0o600))
		cmd := command(filepath.Dir(file), program, file)
		if secure {
			cmd.Env = append(cmd.Env, "ROQ_CREDENTIALS="+cluster.Admin().Path)
		}
		if got := run(t, cmd); got != "eu.17 two croissants a1\n" {
			t.Fatalf("the example printed %q", got)
		}
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Secure: true})
	gateway := cluster.Node(0).GatewayAddr()
	must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
	writer, stranger := cluster.AddUser("writer", client.Rights{Publish: []string{"q"}}), cluster.NewUser(t, "stranger")
	for _, library := range libraries {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			d := startDriver(t, library)
			anonymous := object{driver: d}.call("connect", gateway, with{}).fails("Refused")
			if !strings.Contains(anonymous.Text, "ROQ_CREDENTIALS") {
				t.Fatalf("connecting without credentials gave %+v; want a hint", anonymous)
			}
			object{driver: d}.call("connect", gateway, with{"credentials": stranger.Path}).fails("Refused")
			c := d.connect(gateway, with{"credentials": writer.Path})
			c.do("publish", "q", "k", "p")
			c.call("subscribe", "q").fails("Refused")
			c.call("work", "q", "g").fails("Refused")
			c.call("create_queue", "other").fails("Refused")
		})
	}
}
