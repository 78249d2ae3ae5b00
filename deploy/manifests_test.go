package deploy_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/testkit"
)

func TestSystemdUnit(t *testing.T) {
	t.Parallel()
	outlastsShutdown(t, matches(t, `TimeoutStopSec=(\d+)`, read(t, "roqd.service"))[0]+"s")
	verifyUnit(t, "roqd.service", "roqd")
}

func TestWorkerUnit(t *testing.T) {
	t.Parallel()
	verifyUnit(t, "roq-worker@.service", "roqctl")
}

// verifyUnit has systemd check a unit, and rate its exposure.
func verifyUnit(t *testing.T, name, program string) {
	t.Helper()
	analyze := testkit.NeedProgram(t, "systemd-analyze")
	instance := strings.Replace(name, "@", "@shout", 1)
	// systemd-analyze wants the program to exist, and only warns of a key that it does not know.
	path := filepath.Join(t.TempDir(), instance)
	write(t, path, strings.Replace(read(t, name), "/usr/bin/"+program, testkit.Command(t, program).Path, 1))
	if output := run(t, exec.Command(analyze, "verify", "--man=no", path)); strings.Contains(output, instance) {
		t.Errorf("systemd-analyze warns:\n%s", output)
	}
	run(t, exec.Command(analyze, "security", "--offline=yes", "--threshold=15", path))
}

func TestTheWorkerUnitRunsItsExample(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 1})
	c := cluster.Client()
	must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: "jobs", Storage: &client.Storage{}}))
	line := matches(t, `ExecStart=/usr/bin/roqctl (.*)`, read(t, "roq-worker@.service"))[0]
	line = os.Expand(line, func(name string) string { return matches(t, `\n`+name+`=(.*)`, read(t, "worker.env"))[0] })
	worker := testkit.Command(t, "roqctl", strings.Fields(line)...)
	worker.Env, worker.Stderr = append(worker.Env, "ROQ_GCM="+cluster.GCM()), t.Output()
	must(t, worker.Start())
	defer func() { must(t, errors.Join(worker.Process.Signal(syscall.SIGTERM), worker.Wait())) }()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	testkit.Eventually(t, "the worker has made its group", func() bool {
		queue, err := c.Queue(ctx, "jobs")
		return err == nil && len(queue.Groups) == 1
	})
	if result, err := c.Call(ctx, "jobs", []byte("k"), []byte("hello")); string(result) != "HELLO" || err != nil {
		t.Errorf("got %q, %v", result, err)
	}
}

func TestConfigFile(t *testing.T) {
	t.Parallel()
	checkSettings(t, []string{"--config", "roqd.toml"}, nil, "/var/lib/roq")

	uncommented := filepath.Join(t.TempDir(), "roqd.toml")
	edit := strings.NewReplacer("#listen", "listen", "#gcm", "gcm", "#security", "security", "/etc/roq/security", newBundle(t, "10.0.0.2"))
	write(t, uncommented, edit.Replace(read(t, "roqd.toml")))
	checkSettings(t, []string{"--config", uncommented}, nil, "10.0.0.1")
}

func TestCompose(t *testing.T) {
	t.Parallel()
	output, err := exec.Command(testkit.NeedProgram(t, "docker-compose"), "-f", "compose.yaml", "config").Output()
	must(t, err)
	var file struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Grace       string `yaml:"stop_grace_period"`
			Volumes     []string
			Healthcheck struct{ Test []string }
		}
	}
	must(t, yaml.Unmarshal(output, &file))
	if len(file.Services) != 3 {
		t.Fatalf("got %d services, want 3", len(file.Services))
	}
	for name, service := range file.Services {
		mount := "/secrets/" + name + ":" + service.Environment["ROQ_SECURITY"] + ":ro"
		if !slices.ContainsFunc(service.Volumes, func(v string) bool { return strings.HasSuffix(v, mount) }) {
			t.Errorf("%s does not mount its bundle: %v", name, service.Volumes)
		}
		service.Environment["ROQ_SECURITY"] = newBundle(t, name)
		checkSettings(t, service.Command, service.Environment, name)
		outlastsShutdown(t, service.Grace)
		for gcm := range strings.SplitSeq(service.Environment["ROQ_GCM"], ",") {
			if _, found := file.Services[gcm]; !found {
				t.Errorf("the GCM %q of %s is no service", gcm, name)
			}
		}
	}

	host := testkit.Start(t, testkit.Options{Secure: true}).Node(0)
	check := strings.Fields(strings.ReplaceAll(strings.Join(file.Services["roq1"].Healthcheck.Test, " "), "127.0.0.1", host.LookupAddr()))
	if check[0] != "CMD" {
		t.Fatalf("the health check %q needs a shell, which the image lacks", check)
	}
	cmd := testkit.Command(t, check[1], check[2:]...)
	cmd.Env = append(cmd.Env, "ROQ_CREDENTIALS="+host.Options().Security)
	if output := run(t, cmd); !strings.Contains(output, host.Name()) {
		t.Errorf("the health check prints:\n%s", output)
	}
}

type selector struct {
	MatchLabels map[string]string `yaml:"matchLabels"`
}

type pod struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		Grace      string `yaml:"terminationGracePeriodSeconds"`
		Containers []struct {
			Args []string
			Env  []struct{ Name, Value string }
		}
	}
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	var (
		service struct {
			Spec struct{ Selector map[string]string }
		}
		set, budget struct {
			Spec struct {
				Selector selector
				Template pod
			}
		}
	)
	manifest := read(t, "kubernetes.yaml")
	decoder := yaml.NewDecoder(strings.NewReader(manifest))
	for _, object := range []any{&service, &set, &budget} {
		must(t, decoder.Decode(object))
	}
	template := set.Spec.Template
	for _, labels := range []map[string]string{service.Spec.Selector, set.Spec.Selector.MatchLabels, budget.Spec.Selector.MatchLabels} {
		if !maps.Equal(labels, template.Metadata.Labels) {
			t.Errorf("the selector %v misses the pods, which have %v", labels, template.Metadata.Labels)
		}
	}
	outlastsShutdown(t, template.Spec.Grace+"s")

	firstPod := strings.NewReplacer("$(POD_NAME)", "roq-0", "$(POD_NAMESPACE)", "shop")
	container := template.Spec.Containers[0]
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = firstPod.Replace(variable.Value)
	}
	args := firstPod.Replace(strings.Join(container.Args, " "))
	mount := matches(t, `name: bundle, mountPath: ([/\w]+)`, manifest)[0]
	args = strings.Replace(args, "--security="+mount, "--security="+asSecretVolume(t, newBundle(t, "roq")), 1)
	checkSettings(t, strings.Fields(args), env, "roq-0.roq.shop.svc")
	if advertised := matches(t, `--advertise=(\S+)`, args)[0]; !strings.HasPrefix(env["ROQ_GCM"], advertised+",") {
		t.Errorf("no pod runs the GCM at %s: the first is %s", env["ROQ_GCM"], advertised)
	}

	cluster := testkit.Start(t, testkit.Options{Secure: true})
	for _, probe := range matches(t, `httpGet: (.*)`, manifest) {
		path := matches(t, `path: (/\w+).* scheme: HTTPS`, probe)[0]
		getFrom(t, cluster, testkit.User{}, path) // the kubelet has no login
	}
}

func newBundle(t *testing.T, host string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "secrets")
	must(t, pki.Init(dir, pki.Options{Hosts: []string{host}}))
	return filepath.Join(dir, host)
}

// asSecretVolume lays a bundle out as the kubelet does: links to files that the group may read.
func asSecretVolume(t *testing.T, bundle string) string {
	t.Helper()
	volume := t.TempDir()
	must(t, os.Symlink(bundle, filepath.Join(volume, "..data")))
	files, err := os.ReadDir(bundle)
	must(t, err)
	for _, file := range files {
		must(t, os.Chmod(filepath.Join(bundle, file.Name()), 0o440))
		must(t, os.Symlink(filepath.Join("..data", file.Name()), filepath.Join(volume, file.Name())))
	}
	return volume
}

// checkSettings wants roqd --check to pass, and to print a value that shows the settings were read.
func checkSettings(t *testing.T, args []string, env map[string]string, want string) {
	t.Helper()
	cmd := testkit.Roqd(t, append([]string{"--check"}, args...)...)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if output := run(t, cmd); !strings.Contains(output, want) {
		t.Errorf("%v does not print %s:\n%s", cmd, want, output)
	}
}

func outlastsShutdown(t *testing.T, grace string) {
	t.Helper()
	if limit, err := time.ParseDuration(grace); err != nil || limit <= daemon.ShutdownLimit {
		t.Errorf("roqd is killed after %q, but may drain for %v", grace, daemon.ShutdownLimit)
	}
}
