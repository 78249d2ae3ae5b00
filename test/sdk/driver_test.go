// Package sdk_test runs one set of scenarios against the Python and Node.js libraries, on real clusters.
package sdk_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait for other processes. The flag exists.
	m.Run()
}

var libraries = []string{"blocking", "asyncio", "node"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inCheckout returns the absolute form of a path that starts at the top of the checkout.
func inCheckout(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../..", path))
	must(t, err)
	return path
}

// command returns a program that runs in dir, without the developer's own credentials.
func command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "ROQ_CREDENTIALS=")
	return cmd
}

// python returns a Python that imports the library from the checkout.
func python(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := command("", testkit.NeedPython(t, "zmq"), append([]string{"-B"}, args...)...)
	cmd.Env = append(cmd.Env, "PYTHONPATH="+inCheckout(t, "sdk/python/src"))
	return cmd
}

// linkModules makes packages of .tools/node_modules visible in dir.
func linkModules(t *testing.T, dir string, names ...string) {
	t.Helper()
	testkit.NeedProgram(t, "node")
	must(t, os.MkdirAll(filepath.Join(dir, "node_modules"), 0o750))
	for _, name := range names {
		module := inCheckout(t, ".tools/node_modules/"+name)
		if _, err := os.Stat(module); err != nil {
			testkit.Missing(t, module+": run make node-modules")
		}
		must(t, os.Symlink(module, filepath.Join(dir, "node_modules", name)))
	}
}

// copyNodePackage copies the library to where it can find the modules of linkModules.
func copyNodePackage(t *testing.T, dir string) {
	t.Helper()
	must(t, os.CopyFS(filepath.Join(dir, "lib"), os.DirFS(inCheckout(t, "sdk/node/lib"))))
	for _, name := range []string{"package.json", "tsconfig.json", "README.md", ".gitignore"} {
		content, err := os.ReadFile(inCheckout(t, "sdk/node/"+name))
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
}

// driver is a process that calls one library. It is for one goroutine.
type driver struct {
	t       *testing.T
	process *testkit.Process
	input   io.Writer
	calls   int
	// read is how much of the output is in outcomes.
	read     int
	outcomes map[int]outcome
}

func startDriver(t *testing.T, library string) *driver {
	t.Helper()
	var cmd *exec.Cmd
	if library == "node" {
		dir := t.TempDir()
		linkModules(t, dir, "zeromq")
		must(t, os.CopyFS(dir, os.DirFS("testdata")))
		copyNodePackage(t, filepath.Join(dir, "node_modules/roq"))
		cmd = command(dir, "node", "driver.mjs")
	} else {
		cmd = python(t, "testdata/driver.py", library)
	}
	input, err := cmd.StdinPipe()
	must(t, err)
	return &driver{t: t, input: input, process: testkit.Spawn(t, cmd), outcomes: map[int]outcome{}}
}

// with holds a call's options, under Python's names and in seconds. It comes after the arguments.
type with map[string]any

type failure struct {
	Class, Text string
	Doubt       bool
	Dropped     *int
	Failures    [][]any
}

type outcome struct {
	N     int
	Value json.RawMessage
	Error *failure
}

// object is the library itself, or a client, a publisher, a subscription or a delivery in the driver.
type object struct {
	*driver
	id int
}

// call is a call that has begun.
type call struct {
	*driver
	n    int
	what string
}

func (d *driver) connect(hosts string, options with) object {
	d.t.Helper()
	return object{driver: d}.call("connect", hosts, options).object()
}

func (o object) publisher(queue string) object {
	o.t.Helper()
	return o.call("publisher", queue).object()
}

func (d *driver) awaitEvent(event string) {
	d.t.Helper()
	testkit.Eventually(d.t, "the program says "+event, func() bool { return strings.Contains(d.process.Stdout(), `"`+event+`"`) })
}

func (o object) call(method string, args ...any) call {
	o.t.Helper()
	o.calls++
	request := with{"n": o.calls, "on": o.id, "method": method, "args": args, "options": nil}
	if last := len(args) - 1; last >= 0 {
		if options, ok := args[last].(with); ok {
			request["args"], request["options"] = args[:last], options
		}
	}
	must(o.t, json.NewEncoder(o.input).Encode(request))
	return call{o.driver, o.calls, method + fmt.Sprintf("%.100s", fmt.Sprintf("%v", args))}
}

// do makes a call that must succeed.
func (o object) do(method string, args ...any) {
	o.t.Helper()
	o.call(method, args...).into(new(any))
}

func (c call) outcome() outcome {
	c.t.Helper()
	testkit.Eventually(c.t, c.what+" returns", func() bool {
		for line := range strings.Lines(c.process.Stdout()[c.read:]) {
			if strings.HasSuffix(line, "\n") {
				var o outcome
				must(c.t, json.Unmarshal([]byte(line), &o))
				c.outcomes[o.N] = o
				c.read += len(line)
			}
		}
		return c.outcomes[c.n].N != 0
	})
	return c.outcomes[c.n]
}

func (c call) into(value any) {
	c.t.Helper()
	o := c.outcome()
	if o.Error != nil {
		c.t.Fatalf("%s failed: %+v", c.what, *o.Error)
	}
	must(c.t, json.Unmarshal(o.Value, value))
}

func (c call) object() object {
	c.t.Helper()
	o := object{driver: c.driver}
	c.into(&o.id)
	return o
}

// returns checks the value, as fmt prints it.
func (c call) returns(want any) {
	c.t.Helper()
	var got any
	c.into(&got)
	if fmt.Sprint(got) != fmt.Sprint(want) {
		c.t.Fatalf("%s returned %.200q; want %.200q", c.what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// fails checks the class of the error.
func (c call) fails(class string) failure {
	c.t.Helper()
	o := c.outcome()
	if o.Error == nil || o.Error.Class != class {
		c.t.Fatalf("%s gave %s, %+v; want the error %s", c.what, o.Value, o.Error, class)
	}
	return *o.Error
}

// message is a message or a receipt.
type message struct {
	Key, Payload, ID, Time string
	Headers                map[string]string
	Exchange, Offset       int
	Duplicate              bool
}

func (c call) message() (m message) {
	c.t.Helper()
	c.into(&m)
	return m
}

// yields checks the payloads of a subscription's next messages.
func (o object) yields(payloads ...string) {
	o.t.Helper()
	for _, want := range payloads {
		if got := o.call("next").message().Payload; got != want {
			o.t.Fatalf("the next message is %q; want %q", got, want)
		}
	}
}
