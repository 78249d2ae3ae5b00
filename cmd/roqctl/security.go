package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/transport/address"
)

type bundlesReport struct {
	Cluster string       `json:"cluster"`
	Admin   string       `json:"admin_credentials,omitempty"`
	Bundles []pki.Bundle `json:"bundles"`
}

func (a *app) securityInitCommand() *cobra.Command {
	var options pki.Options
	cmd := &cobra.Command{
		Use:   "init DIR --hosts A,B,C",
		Short: "Make a CA, a bundle for each host, and the first admin's credentials",
		Long: `Make a CA, a bundle for each host, and the first admin's credentials, all in DIR.

It needs no running cluster, and overwrites nothing. With --ca-cert it uses your CA. Without that CA's
key, each bundle gets a signing request in place of its certificate.`,
		Example: `  roqctl security init secrets --hosts 10.0.0.1,10.0.0.2,10.0.0.3
  roqctl security init secrets --hosts a.example.com --name roq.example.com --ca-cert ca.pem --ca-key ca.key`,
		ValidArgsFunction: completePath,
		RunE: func(_ *cobra.Command, args []string) error {
			if len(options.Hosts) == 0 {
				return errors.New("name the cluster's hosts, as in --hosts 10.0.0.1,10.0.0.2")
			}
			if err := options.Check(); err != nil {
				return err
			}
			return failed(a.initSecurity(args[0], options), nil)
		},
	}
	cmd.Flags().StringSliceVar(&options.Hosts, "hosts", nil, "comma-separated `list` of the hosts, each HOST or HOST:PORT")
	cmd.Flags().StringVar(&options.Name, "name", "", "the DNS `name` that marks this cluster's certificates (default: a random one)")
	cmd.Flags().StringVar(&options.CACert, "ca-cert", "", "use the CA in this PEM `file`, which also holds its chain")
	cmd.Flags().StringVar(&options.CAKey, "ca-key", "", "sign with that CA's key in this PEM `file`, which is not copied")
	cobra.CheckErr(errors.Join(cmd.RegisterFlagCompletionFunc("ca-cert", completePath), cmd.RegisterFlagCompletionFunc("ca-key", completePath)))
	return cmd
}

func (a *app) initSecurity(dir string, options pki.Options) error {
	if err := pki.Init(dir, options); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w\nChoose another directory, or add to that cluster with 'roqctl security add-host %s HOST'", err, shellWord(dir))
	} else if err != nil {
		return err
	}
	directory, err := pki.Open(dir, "")
	if err != nil {
		return err
	}
	admin := filepath.Join(dir, pki.AdminFile)
	bundles, err := a.reportBundles(directory, options.Hosts, admin)
	if err != nil {
		return err
	}
	a.notef("\nKeep %s private, and copy to each host only its own bundle. Then start them:", dir)
	gcm := address.Machine(bundles[0].Host)
	if len(bundles) >= 3 { // Three GCMs survive the loss of one, and two do not.
		gcm += "," + address.Machine(bundles[1].Host) + "," + address.Machine(bundles[2].Host)
	}
	gcm = shellWord(gcm)
	for _, bundle := range bundles {
		a.notef("  %s --gcm %s", roqdCommand(bundle), gcm)
	}
	a.notef("Then add users, as the admin:\n  export ROQ_GCM=%s ROQ_CREDENTIALS=%s\n  roqctl user add NAME --publish QUEUE", gcm, shellWord(admin))
	return nil
}

func (a *app) securityAddHostCommand() *cobra.Command {
	var (
		renew bool
		caKey string
	)
	cmd := &cobra.Command{
		Use:               "add-host DIR HOST...",
		Short:             "Make the bundles of more hosts, or renew their certificates",
		Example:           "  roqctl security add-host secrets 10.0.0.4\n  roqctl security add-host secrets 10.0.0.1 10.0.0.2 --renew",
		ValidArgsFunction: completePath,
		RunE: func(_ *cobra.Command, args []string) error {
			hosts := strings.Split(strings.Join(args[1:], ","), ",")
			if err := (pki.Options{Hosts: hosts}).Check(); err != nil {
				return err
			}
			directory, err := pki.Open(args[0], caKey)
			switch {
			case err != nil:
			case renew:
				err = a.renewHosts(directory, hosts)
			default:
				err = a.addHosts(directory, hosts)
			}
			return failed(err, nil)
		},
	}
	cmd.Flags().BoolVar(&renew, "renew", false, "replace the certificates of bundles that exist, and keep their keys")
	cmd.Flags().StringVar(&caKey, "ca-key", "", "sign with the CA's key in this PEM `file` (default: DIR/ca.key, or else write signing requests)")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("ca-key", completePath))
	return cmd
}

func (a *app) addHosts(directory *pki.Directory, hosts []string) error {
	if err := directory.Add(hosts...); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w\nAdd --renew to give it a new certificate", err)
	} else if err != nil {
		return err
	}
	bundles, err := a.reportBundles(directory, hosts, "")
	if err != nil {
		return err
	}
	a.notef("\nCopy to each host its bundle, and start it with the cluster's GCMs:")
	for _, bundle := range bundles {
		a.notef("  %s --gcm %s", roqdCommand(bundle), shellWord(a.gcm))
	}
	return nil
}

func (a *app) renewHosts(directory *pki.Directory, hosts []string) error {
	if err := directory.Renew(hosts...); err != nil {
		return err
	}
	if _, err := a.reportBundles(directory, hosts, ""); err != nil {
		return err
	}
	a.notef("\nCopy to each host its new %s and %s, and send its roqd SIGHUP. It needs no restart.", auth.CertFile, auth.CAFile)
	return nil
}

// reportBundles prints what was written, and says how to have requests signed.
func (a *app) reportBundles(directory *pki.Directory, hosts []string, admin string) ([]pki.Bundle, error) {
	bundles, err := directory.Bundles(hosts...)
	if err != nil {
		return nil, err
	}
	rows := table{{"HOST", "BUNDLE", "CERTIFICATE"}}
	for _, bundle := range bundles {
		state := "valid until " + bundle.Expires.Format(time.DateOnly)
		if bundle.Request != "" {
			state = "requested in " + filepath.Base(bundle.Request)
		}
		rows.add(bundle.Host, bundle.Dir, state)
	}
	if err := a.print(bundlesReport{Cluster: directory.Cluster(), Admin: admin, Bundles: bundles}, rows.String()); err != nil {
		return nil, err
	}
	if request := bundles[0].Request; request != "" {
		a.notef("\nThere is no --ca-key, so have your CA sign each %s. It must keep the DNS name %s,\n"+
			"and allow both serverAuth and clientAuth. Save each certificate, followed by its intermediates, as\n"+
			"%s beside its request.", filepath.Base(request), directory.Cluster(), auth.CertFile)
	}
	return bundles, nil
}

func roqdCommand(bundle pki.Bundle) string {
	command := fmt.Sprintf("roqd --security %s --listen %s", shellWord(bundle.Dir), shellWord(address.Machine(bundle.Host)))
	if _, port, err := net.SplitHostPort(bundle.Host); err == nil {
		command += " --host-port " + port
	}
	return command
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_.,:/@-]+$`)

// shellWord quotes text if need be, so that a printed command can be pasted.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

type keyReport struct {
	Key string `json:"curve_server_key"`
}

func (a *app) securityKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "key",
		Short:   "Print the cluster's CURVE public key, which stock ZeroMQ sockets need",
		Long:    "Print the cluster's CURVE public key, which stock ZeroMQ sockets need. It is read from --credentials.",
		Example: "  roqctl security key --credentials shop.creds",
		RunE: func(*cobra.Command, []string) error {
			if a.credentials == "" {
				return errors.New("the key is read from credentials: give --credentials FILE, or ROQ_CREDENTIALS")
			}
			file, err := readClusterOnly(a.credentials)
			if err == nil {
				err = a.print(keyReport{file.CurveServerKey}, file.CurveServerKey+"\n")
			}
			return failed(err, nil)
		},
	}
}

// readClusterOnly returns the cluster's name, CA and public key from a host's bundle or a user's file,
// even if that user has no secret.
func readClusterOnly(path string) (auth.CredentialsFile, error) {
	var file auth.CredentialsFile
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		bundle, err := auth.LoadCredentials(path)
		if err != nil {
			return file, err
		}
		return bundle.ClusterOnly(), nil
	}
	if err := auth.ReadJSON(path, &file); err != nil {
		return file, err
	}
	if _, err := auth.ParseKey(file.CurveServerKey); err != nil {
		return auth.CredentialsFile{}, fmt.Errorf("the curve_server_key in %s: %w", path, err)
	}
	return auth.CredentialsFile{CurveServerKey: file.CurveServerKey, Cluster: file.Cluster, CA: file.CA}, nil
}
