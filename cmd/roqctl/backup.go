package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// standardStream stands for stdin or stdout in the place of a file's name.
const standardStream = "-"

type exportReport struct {
	File string `json:"file"`
	client.ExportSummary
}

func (a *app) queueExportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export NAME FILE",
		Short: "Save a durable queue in a file, while it goes on working",
		Long: "Save a durable queue in a file, while it goes on working: its settings, stored and delayed messages,\n" +
			"groups with their waiting and dead jobs, named subscribers and shared values. FILE is replaced only\n" +
			"once the export is whole. With - it goes to stdout, and the report to stderr. It is not encrypted.",
		Example:           "  roqctl queue export orders orders.roqx\n  roqctl queue export orders - | zstd > orders.roqx.zst",
		ValidArgsFunction: a.completeQueueThenPath,
		PreRunE: func(_ *cobra.Command, args []string) error {
			if args[1] == standardStream && isTerminal(a.stdout) {
				return errors.New("an export is binary, and stdout is a terminal: name a file, or redirect it")
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.exportQueue(ctx, c, args[0], args[1])
		}),
	}
}

func (a *app) exportQueue(ctx context.Context, c *client.Client, queue, path string) error {
	report, bar := exportReport{File: path}, newTransferBar(a.stderr, "exporting")
	var exportErr error
	write := func(w io.Writer) error {
		defer bar.clear()
		report.ExportSummary, exportErr = c.ExportQueue(ctx, queue, w, bar.draw)
		return exportErr
	}
	if path == standardStream {
		if err := write(a.stdout); err != nil {
			return err
		}
		aside := *a
		aside.stdout = a.stderr
		return aside.print(report, fmt.Sprintf("exported %s: %s\n", nameExported(queue, report.ExportSummary), describeExport(report.ExportSummary)))
	}
	err := vfs.StreamUserFile(path, write)
	if err != nil && exportErr == nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if err != nil {
		return err
	}
	return a.print(report, fmt.Sprintf("exported %s to %s: %s\n", nameExported(queue, report.ExportSummary), path, describeExport(report.ExportSummary)))
}

func nameExported(queue string, s client.ExportSummary) string {
	if s.Keyed != nil {
		return "keyed queue " + queue
	}
	return "queue " + queue
}

func describeExport(s client.ExportSummary) string {
	parts := []string{english.Plural(int(s.Messages), "message", "")}
	for _, part := range []struct {
		count int
		what  string
	}{{int(s.Delayed), "delayed message"}, {s.Groups, "group"}, {s.Subscribers, "named subscriber"}} {
		if part.count > 0 {
			parts = append(parts, english.Plural(part.count, part.what, ""))
		}
	}
	return fmt.Sprintf("%s, in %s", english.WordSeries(parts, "and"), humanBytes(s.Bytes))
}

type importReport struct {
	Queue string `json:"queue"`
	File  string `json:"file"`
	client.ImportResult
}

func (a *app) queueImportCommand() *cobra.Command {
	var storage storageFlags
	cmd := &cobra.Command{
		Use:   "import NAME FILE",
		Short: "Create a durable queue from an export, in this cluster or another",
		Long: "Create a durable queue from what 'roqctl queue export' has saved. FILE may be - for stdin. The queue\n" +
			"appears whole or not at all, so the command is safe to run again. It has the settings that it had,\n" +
			"but for those that are given here. A durable queue NAME that has never stored a message is replaced,\n" +
			"and its storage settings count, but its clients must be restarted. Any other is refused. If retention\n" +
			"would delete messages, the command asks.",
		Example: `  roqctl queue import orders orders.roqx
  roqctl queue import orders-copy orders.roqx --replicas 1 --max-age 90d
  zstd -dc orders.roqx.zst | roqctl queue import orders -`,
		ValidArgsFunction: a.completeQueueThenPath,
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			return a.importQueue(ctx, c, client.ImportConfig{Queue: args[0], Storage: storage.settings}, args[1])
		}),
	}
	storage.addReplicas(cmd)
	storage.addRetention(cmd)
	for flag, usage := range map[string]string{
		"replicas": "keep `N` copies", "max-age": "keep messages for this `duration`", "max-bytes": "keep this `size` in each Exchange",
		"when-full": "the `policy` at --max-bytes: drop-oldest or refuse",
	} {
		cmd.Flags().Lookup(flag).Usage = usage + " (default: as in the export)"
	}
	return a.withYesFlag("do not ask before importing messages that retention then deletes", cmd)
}

func (a *app) importQueue(ctx context.Context, c *client.Client, config client.ImportConfig, path string) error {
	file, err := a.openExport(ctx, path)
	if err != nil {
		return err
	}
	defer file.Close()
	bar := newTransferBar(a.stderr, "importing")
	config.OnProgress = bar.draw
	config.OnOverLimits = func(warning string) error {
		bar.clear()
		if a.yes {
			a.notef("warning: %s", warning)
		}
		return a.confirm(ctx, warning)
	}
	result, err := c.ImportQueue(ctx, config, file)
	bar.clear()
	if err != nil {
		return err
	}
	report, made := importReport{config.Queue, path, result}, result.Export.Time.Format(time.RFC3339)
	if result.AlreadyImported {
		return a.print(report, fmt.Sprintf("queue %s is already imported from this export of %s, so nothing was changed\n", config.Queue, made)+
			adviseReimport(ctx, c, config.Queue, result.Export))
	}
	if result.Storage.Replicas > 1 && !a.json {
		defer a.notef("Its other replicas are being copied. Keep the file until 'roqctl queue show %s' says that its health is ok.", config.Queue)
	}
	return a.print(report, fmt.Sprintf("imported %s as it was at %s: %s\n", nameExported(config.Queue, result.Export), made, describeExport(result.Export))+
		describeReplaced(config.Queue, result))
}

// adviseReimport is for an operator who imports again because the queue has lost its messages.
func adviseReimport(ctx context.Context, c *client.Client, name string, export client.ExportSummary) (advice string) {
	if q, err := c.Queue(ctx, name); err == nil { // The count only adds detail.
		if now := storedIn(q, storageStats(ctx, c, q), 0); now != nil {
			advice = fmt.Sprintf("It holds %s now, and the export has %d.\n", english.Plural(int(now.Messages), "message", ""), export.Messages)
		}
	}
	return advice + fmt.Sprintf("To get deleted messages back, import under another name, or first remove the queue with 'roqctl queue remove %s'.\n", name)
}

func describeReplaced(name string, result client.ImportResult) string {
	if !result.Replaced {
		return ""
	}
	text := fmt.Sprintf("It replaced the empty queue %s, whose clients are cut off: restart its publishers, subscribers and workers.\n", name)
	if len(result.Overwritten) == 0 {
		return text + "That queue's groups, named subscribers and values are kept.\n"
	}
	return text + "That queue's groups, named subscribers and values are kept, except that:\n  " + strings.Join(result.Overwritten, "\n  ") + "\n"
}

func (a *app) openExport(ctx context.Context, path string) (io.ReadCloser, error) {
	if path != standardStream {
		return os.Open(path)
	}
	if isTerminal(a.stdin) {
		return nil, errors.New("an export is binary, and stdin is a terminal: name a file, or redirect it")
	}
	return interruptible(ctx, a.stdin), nil
}

func (a *app) completeQueueThenPath(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 1 {
		return completePath(cmd, args, typed)
	}
	return a.completeUsage(cmd, args, typed)
}

// transferBar shows an export or an import on one line of a terminal, and nowhere else.
type transferBar struct {
	show  func(line string)
	verb  string
	drawn time.Time
}

func newTransferBar(out io.Writer, verb string) *transferBar {
	return &transferBar{show: statusLine(out), verb: verb}
}

func (b *transferBar) draw(p client.TransferProgress) {
	const interval = 100 * time.Millisecond
	if p.Done < 1 && time.Since(b.drawn) < interval {
		return
	}
	b.drawn = time.Now()
	b.show(progressLine(b.verb, p))
}

func (b *transferBar) clear() { b.show("") }

func progressLine(verb string, p client.TransferProgress) string {
	if p.Checking {
		verb = "checking"
	}
	return fmt.Sprintf("%s  %s messages, %s", progressBar(verb, math.Floor(100*p.Done)/100), humanCount(p.Messages), humanBytes(p.Bytes))
}
