package stock_test

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/testkit"
)

// jvm runs testdata/Factory.java, which says what it takes and prints.
type jvm struct {
	in  io.Writer
	out *bufio.Reader
}

func startJVM(t *testing.T) jvm {
	t.Helper()
	cmd := exec.Command("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp", testkit.NeedJava(t), "testdata/Factory.java")
	in, inErr := cmd.StdinPipe()
	out, childsEnd, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { out.Close() })
	defer childsEnd.Close()
	cmd.Stdout = childsEnd
	testkit.Spawn(t, cmd)
	return jvm{in, bufio.NewReader(out)}
}

func (j jvm) do(t *testing.T, verb, addr, text string) string {
	t.Helper()
	_, sendErr := fmt.Fprintln(j.in, verb, addr, text)
	line, err := j.out.ReadString('\n')
	if err := errors.Join(sendErr, err); err != nil {
		t.Fatalf("%s %.80s: %v", verb, text, err)
	}
	return strings.TrimSuffix(line, "\n")
}

func (j jvm) want(t *testing.T, addr, request, want string) {
	t.Helper()
	if got := j.do(t, "ask", addr, request); got != want {
		t.Fatalf("%.80s got %q, want %q", request, got, want)
	}
}

// The parts share one JVM, since starting it costs more than all of them.
func TestLogicalQFactory(t *testing.T) {
	t.Parallel()
	j := startJVM(t)
	t.Run("a JDK reads the listing", j.readsListings)
	t.Run("JeroMQ holds the conversation", j.converses)
}

func (j jvm) readsListings(t *testing.T) {
	many := factory.Listing{Hosts: []string{"b", "a", "b"}, Monitors: map[string]string{}, Homes: map[string]string{}}
	var monitors, homes []string
	for i := range 1000 {
		name, monitor := fmt.Sprintf("q%03d", i), fmt.Sprint("tcp://a:", 5500+4*i)
		many.Monitors[name], many.Homes[name] = monitor, "a"
		monitors, homes = append(monitors, name+"="+monitor), append(homes, name+"=a")
	}
	odd, longest := "\x00é€😀", strings.Repeat("x", 1<<16-1)
	for name, test := range map[string]struct {
		listing factory.Listing
		want    string
	}{
		"empty":          {factory.Listing{}, "[]|{}|{}|{}"},
		"1,000 queues":   {many, fmt.Sprintf("[a, b]|{%s}|{%s}|{%[1]s}", strings.Join(monitors, ", "), strings.Join(homes, ", "))},
		"modified UTF-8": {factory.Listing{Hosts: []string{odd}, Homes: map[string]string{odd: ""}}, "[" + odd + "]|{}|{" + odd + "=}|{}"},
		"long strings":   {factory.Listing{Hosts: []string{longest, longest + "x"}}, "[" + longest + ", " + longest + "x]|{}|{}|{}"},
	} {
		var frames []string
		for _, frame := range test.listing.Frames() {
			frames = append(frames, base64.StdEncoding.EncodeToString(frame))
		}
		if got := j.do(t, "decode", "-", strings.Join(frames, ",")); got != test.want {
			t.Errorf("%s: got %.200q, want %.200q", name, got, test.want)
		}
	}
}

func (j jvm) converses(t *testing.T) {
	r := rig{testkit.Start(t, testkit.Options{Hosts: 2}), t}
	gcm, first, second := r.GCM(), r.Node(0).Name(), r.Node(1).Name()
	const empty = "[127.0.0.1]|{}|{}|{}"
	j.want(t, gcm, "2,me", empty)
	j.want(t, second, "1011", "0|0|14")

	created := j.do(t, "ask", second, "1002,q")
	q, err := r.Client().Queue(t.Context(), "q")
	r.must(err)
	addresses := fmt.Sprintf("tcp://%s,tcp://%[1]s", q.Monitor)
	if created != "1003,"+addresses || q.Host != second {
		t.Fatalf("got %q, and the queue %+v; want it on %s", created, q, second)
	}
	j.want(t, gcm, "1002,q,"+addresses+",127.0.0.1", "1003")
	j.want(t, gcm, "2,me", fmt.Sprintf("[127.0.0.1]|{q=tcp://%s}|{q=127.0.0.1}|{q=tcp://%[1]s}", q.Monitor))
	j.want(t, first, "1009,q,"+addresses, "0")
	j.want(t, first, "1011", "0|1|14")
	j.want(t, second, "1011", "0|1|13")
	r.publish("key") // The Go client shares the hosts' ports with these sockets.

	for _, row := range [][3]string{
		{first, "1002,q", "1004, "}, {first, "1002", "1004, "}, {first, "1002,../up", "1004, "}, {first, "1002,a,b", "1004, "},
		{first, "1008,q,r", "1101, "}, {first, "1009,q", "1101"}, {first, "1009,none,m,s", "1101"}, {first, "hello", "1101"}, {first, "", "1101"},
		{gcm, "1002,none,m,s,h", "1004"}, {gcm, "1002,q", "1004"}, {gcm, "1008,", "1101"}, {gcm, "1008,q,r", "1101"},
	} {
		j.want(t, row[0], row[1], row[2])
	}

	r.must(r.Client().StopQueue(t.Context(), "q"))
	r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "portless", NoPlainPorts: true}))
	j.want(t, gcm, "2,me", "[127.0.0.1]|{}|{portless=127.0.0.1, q=127.0.0.1}|{}")
	j.want(t, first, "1009,q,"+addresses, "1101")
	j.want(t, first, "1002,q", "1004, ")

	j.want(t, second, "1008,q", "0, ")
	j.want(t, gcm, "2,me", "[127.0.0.1]|{}|{portless=127.0.0.1}|{}")
	j.want(t, gcm, "1008,q", "0")
	j.want(t, gcm, "1008,portless", "0")
	j.want(t, gcm, "2,me", empty)
	j.want(t, second, "1008,portless", "0, ")

	r.create(nil)
	j.do(t, "tell", first, "1008,q")
	j.want(t, gcm, "1008,q", "0")
	j.want(t, gcm, "2,me", empty)
	j.want(t, first, "1002,"+strings.Repeat("q", 1<<20), "1101")
}
