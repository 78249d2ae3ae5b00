package deploy_test

import (
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/roq-go/roq/internal/node"
	"github.com/roq-go/roq/internal/testcluster"
)

func TestSystemdUnit(t *testing.T) {
	t.Parallel()
	analyze := testcluster.NeedProgram(t, "systemd-analyze")
	unit := read(t, "roqd.service")
	outlastsShutdown(t, matches(t, `TimeoutStopSec=(\d+)`, unit)[0]+"s")

	// systemd-analyze wants the program to exist, and only warns of a key that it does not know.
	path := filepath.Join(t.TempDir(), "roqd.service")
	write(t, path, strings.Replace(unit, "/usr/bin/roqd", testcluster.Roqd(t).Path, 1))
	if output := run(t, exec.Command(analyze, "verify", "--man=no", path)); strings.Contains(output, "roqd.service") {
		t.Errorf("systemd-analyze warns:\n%s", output)
	}
	run(t, exec.Command(analyze, "security", "--offline=yes", "--threshold=15", path))
}

func TestConfigFile(t *testing.T) {
	t.Parallel()
	checkSettings(t, []string{"--config", "roqd.toml"}, nil, "/var/lib/roq")

	uncommented := filepath.Join(t.TempDir(), "roqd.toml")
	write(t, uncommented, strings.NewReplacer("#listen", "listen", "#gcm", "gcm").Replace(read(t, "roqd.toml")))
	checkSettings(t, []string{"--config", uncommented}, nil, "10.0.0.1")
}

func TestCompose(t *testing.T) {
	t.Parallel()
	output, err := exec.Command(testcluster.NeedProgram(t, "docker-compose"), "-f", "compose.yaml", "config").Output()
	must(t, err)
	var file struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Grace       string `yaml:"stop_grace_period"`
		}
	}
	must(t, yaml.Unmarshal(output, &file))
	if len(file.Services) != 3 {
		t.Fatalf("got %d services, want 3", len(file.Services))
	}
	for name, service := range file.Services {
		checkSettings(t, service.Command, service.Environment, name)
		outlastsShutdown(t, service.Grace)
		for gcm := range strings.SplitSeq(service.Environment["ROQ_GCM"], ",") {
			if _, found := file.Services[gcm]; !found {
				t.Errorf("the GCM %q of %s is no service", gcm, name)
			}
		}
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
	checkSettings(t, strings.Fields(args), env, "roq-0.roq.shop.svc")
	if advertised := matches(t, `--advertise=(\S+)`, args)[0]; !strings.HasPrefix(env["ROQ_GCM"], advertised+",") {
		t.Errorf("no pod runs the GCM at %s: the first is %s", env["ROQ_GCM"], advertised)
	}

	host := testcluster.Start(t, testcluster.Options{}).Node(0)
	testcluster.Eventually(t, "the host is ready", func() bool {
		return strings.Contains(get(t, host.URL()+"/metrics"), "\nroq_ready 1\n")
	})
	for _, probe := range matches(t, `httpGet: \{path: (/\w+)`, manifest) {
		get(t, host.URL()+probe)
	}
}

// checkSettings wants roqd --check to pass, and to print a value that shows the settings were read.
func checkSettings(t *testing.T, args []string, env map[string]string, want string) {
	t.Helper()
	cmd := testcluster.Roqd(t, append([]string{"--check"}, args...)...)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if output := run(t, cmd); !strings.Contains(output, want) {
		t.Errorf("%v does not print %s:\n%s", cmd, want, output)
	}
}

func outlastsShutdown(t *testing.T, grace string) {
	t.Helper()
	if limit, err := time.ParseDuration(grace); err != nil || limit <= node.ShutdownLimit {
		t.Errorf("roqd is killed after %q, but may drain for %v", grace, node.ShutdownLimit)
	}
}
