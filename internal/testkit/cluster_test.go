package testkit_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestNodesComeBackOnTheirPorts(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]testkit.Options{
		"inside":       {Hosts: 2},
		"separate GCM": {Hosts: 2, SeparateGCM: true},
		"processes":    {Hosts: 2, SeparateGCM: true, Processes: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := testkit.Start(t, options)
			c.Node(1).Stop()
			c.GCMNode().Stop()
			c.GCMNode().Start()
			c.Node(1).Start()
			if err := c.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: c.Node(1).Name()}); err != nil {
				t.Fatal(err)
			}
			if hosts, err := c.Client().Hosts(t.Context()); err != nil || len(hosts) != 2 {
				t.Fatalf("hosts = %v, %v; want two", hosts, err)
			}
		})
	}
}

func TestChildrenDieWithTheTestBinary(t *testing.T) {
	t.Parallel()
	const asParent = "TESTCLUSTER_AS_PARENT"
	if os.Getenv(asParent) != "" {
		sleeper := exec.Command("sleep", "120")
		sleeper.Stdout = os.Stdout
		child := testkit.Spawn(t, sleeper)
		fmt.Println("spawned")
		child.Wait()
		return
	}
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout = append(os.Environ(), asParent+"=1"), input
	parent := testkit.Spawn(t, cmd)
	input.Close()
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "spawned\n" {
		t.Fatalf("the parent said %q, %v", line, err)
	}
	parent.Kill()

	pipeEnded := make(chan error, 1) // when the child, its last writer, is gone
	go func() {
		_, err := io.Copy(io.Discard, output)
		pipeEnded <- err
	}()
	testkit.Eventually(t, "the child has died", func() bool { return len(pipeEnded) > 0 })
}

func TestSecuredClusters(t *testing.T) {
	t.Parallel()
	for _, processes := range []bool{false, true} {
		cluster := testkit.Start(t, testkit.Options{Hosts: 2, SeparateGCM: true, Secure: true, Processes: processes})
		ann := cluster.ClientAs(cluster.AddUser("ann", bsonproto.Rights{Admin: []string{"q"}}))
		if err := ann.CreateQueue(t.Context(), client.QueueConfig{Name: "q"}); err != nil {
			t.Error(err)
		}
		if err := ann.CreateQueue(t.Context(), client.QueueConfig{Name: "r"}); !errors.Is(err, client.ErrRefused) {
			t.Errorf("creating another's queue gets: %v", err)
		}
	}
}
