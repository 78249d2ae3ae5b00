package commitlog_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

const (
	firstSegment = dir + "/000000000001.seg"
	lastSegment  = dir + "/000000000003.seg"
)

// fill writes two closed segments, an active one and a saved file.
func fill(t failer, l *commitlog.Log) model {
	t.Helper()
	m := model{synced: 8, saved: "for 7"}
	for _, entries := range [][]commitlog.Entry{run(1, 3, 1, 30), run(4, 6, 2, 30), run(7, 8, 4, 5)} {
		m.append(entries)
		must(t, l.Append(entries))
	}
	must(t, errors.Join(l.Sync(), l.SaveFile("vote", []byte(m.saved)), l.Close()))
	return m
}

func filledDisk(t failer) (*faultfs.FS, model) {
	t.Helper()
	disk := faultfs.New()
	return disk, fill(t, create(t, smallSegments(disk)))
}

func content(t failer, disk vfs.FS, path string) []byte {
	t.Helper()
	file, err := disk.Open(path, os.O_RDONLY)
	must(t, err)
	size, err := file.Size()
	must(t, err)
	data := make([]byte, size)
	_, err = file.ReadAt(data, 0)
	must(t, errors.Join(err, file.Close()))
	return data
}

func overwrite(t failer, disk vfs.FS, path string, data []byte) {
	t.Helper()
	file, err := disk.Open(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	must(t, err)
	must(t, errors.Join(file.WriteParts(0, data), file.Sync(), file.Close()))
}

func openAndCompare(disk vfs.FS, m model) error {
	l, err := commitlog.Open(dir, smallSegments(disk))
	if err != nil {
		return err
	}
	return errors.Join(m.allows(l), l.Close())
}

func wantDamage(t failer, err error, path string) {
	t.Helper()
	damage, ok := errors.AsType[*commitlog.DamageError](err)
	if !ok || damage.File != path || !strings.Contains(err.Error(), path) || errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v, want damage to %s", err, path)
	}
}

func TestEveryFlippedBitIsReportedOrHarmless(t *testing.T) {
	t.Parallel()
	whole, m := filledDisk(t)
	files, err := whole.List(dir)
	must(t, err)
	if len(files) != 8 {
		t.Fatalf("files: %v", files)
	}
	for name, size := range files {
		for bit := range size * 8 {
			disk, path := whole.Crash(nil), dir+"/"+name
			overwrite(t, disk, path, content(t, whole, path)) // indexes are not synced
			must(t, disk.FlipBit(path, bit))
			if err := openAndCompare(disk, m); name == "watermark" || strings.HasSuffix(name, ".idx") {
				must(t, err)
			} else {
				wantDamage(t, err, path)
			}
		}
	}
}

func TestDamageIsFoundOnEveryRead(t *testing.T) {
	t.Parallel()
	for _, bit := range []int64{8 * 10, 8 * 60, 8 * 115} { // the segment's header, an entry's, and its data
		disk, m := filledDisk(t)
		l := open(t, smallSegments(disk))
		must(t, m.allows(l))
		must(t, disk.FlipBit(firstSegment, bit))
		_, readErr := l.Read(1, 2, 0)
		_, offsetErr := l.SeekOffset(1)
		_, timeErr := l.SeekTime(0)
		for _, err := range []error{readErr, offsetErr, timeErr, l.Append(run(2, 2, 9, 1))} {
			wantDamage(t, err, firstSegment)
		}
		must(t, l.Close())
	}
}

func TestShortMissingAndMisplacedFilesAreDamage(t *testing.T) {
	t.Parallel()
	whole, m := filledDisk(t)
	for _, path := range []string{firstSegment, lastSegment, dir + "/manifest"} {
		data := content(t, whole, path)
		for size := range data {
			disk := whole.Crash(nil)
			overwrite(t, disk, path, data[:size])
			_, err := commitlog.Open(dir, smallSegments(disk))
			wantDamage(t, err, path)
		}
		disk := whole.Crash(nil)
		overwrite(t, disk, path, content(t, whole, dir+"/000000000002.seg"))
		wantDamage(t, openAndCompare(disk, m), path)
		must(t, disk.Remove(path))
		wantDamage(t, openAndCompare(disk, m), path)
		if _, err := commitlog.Create(dir, commitlog.Point{}, smallSegments(disk)); !errors.Is(err, fs.ErrExist) {
			t.Fatalf("Create over a damaged log: %v", err)
		}
	}
}

func TestWatermarkTellsDamageFromATornTail(t *testing.T) {
	t.Parallel()
	for _, synced := range []bool{true, false} {
		disk, m := filledDisk(t)
		l := open(t, smallSegments(disk))
		must(t, l.Append(run(9, 9, 4, 5)))
		if synced {
			must(t, l.Sync())
		}
		must(t, disk.FlipBit(lastSegment, int64(len(content(t, disk, lastSegment)))*8-1))
		// The process is killed, so l is never closed.
		if err := openAndCompare(disk, m); synced {
			wantDamage(t, err, lastSegment)
		} else {
			must(t, err)
		}
	}
}

func TestAnotherVersionIsRefusedButIsNotDamage(t *testing.T) {
	t.Parallel()
	disk, m := filledDisk(t)
	manifest := content(t, disk, dir+"/manifest")
	manifest[4] = 2
	end := len(manifest) - 4
	binary.LittleEndian.PutUint32(manifest[end:], crc32.Checksum(manifest[:end], crc32.MakeTable(crc32.Castagnoli)))
	overwrite(t, disk, dir+"/manifest", manifest)
	err := openAndCompare(disk, m)
	if err == nil || errors.As(err, new(*commitlog.DamageError)) || !strings.Contains(err.Error(), "storage format 2") {
		t.Fatalf("got %v", err)
	}
}

// FuzzSegment puts any bytes in the place of a closed segment, of the active one, or of its unsynced tail.
func FuzzSegment(f *testing.F) {
	whole, m := filledDisk(f)
	longer := whole.Crash(nil)
	l := open(f, smallSegments(longer))
	must(f, errors.Join(l.Append(run(9, 10, 5, 20)), l.Close()))
	active := content(f, whole, lastSegment)
	f.Add(uint8(0), content(f, whole, firstSegment))
	f.Add(uint8(1), active)
	f.Add(uint8(2), content(f, longer, lastSegment)[len(active):])
	f.Add(uint8(2), active[52:])
	f.Fuzz(func(t *testing.T, place uint8, data []byte) {
		disk, path := whole.Crash(nil), lastSegment
		switch place % 3 {
		case 0:
			path = firstSegment
		case 2:
			data = slices.Concat(active, data)
		}
		overwrite(t, disk, path, data)
		var got []commitlog.Entry
		l, err := commitlog.Open(dir, smallSegments(disk))
		if err == nil {
			defer l.Close()
			got, err = readAll(l)
		}
		if original := content(t, whole, path); len(data) < len(original) || !slices.Equal(data[:len(original)], original) {
			wantDamage(t, err, path)
			return
		}
		must(t, err)
		if len(got) < len(m.entries) || !slices.EqualFunc(got[:len(m.entries)], m.entries, sameEntry) {
			t.Fatalf("read %v", got)
		}
	})
}
