package lines

import (
	"os"
	"path/filepath"
	"testing"
)

// goodAndFailing returns a file, and a pipe, which cannot be synced.
func goodAndFailing(t *testing.T) (good, failing *os.File) {
	good, err := os.Create(filepath.Join(t.TempDir(), "feed.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	reader, failing, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = good.Close(), reader.Close(), failing.Close() })
	return good, failing
}

// The pipe stands for a file whose sync fails once: the kernel would not tell a later sync of the loss.
func TestAFailureOfAnEarlySyncIsKept(t *testing.T) {
	good, failing := goodAndFailing(t)
	var syncer Syncer
	syncer.Wrote(good, earlySize)
	if err := syncer.Sync(good); err != nil {
		t.Fatal(err)
	}
	syncer.Wrote(failing, earlySize)
	syncer.Wait()
	syncer.Wrote(good, earlySize)
	if err := syncer.Sync(good); err == nil {
		t.Error("a commit passed although a sync before it had failed")
	}
}

// The pipe's failure shows that Sync did sync.
func TestAnEarlySyncDoesNotStandInForTheLast(t *testing.T) {
	good, failing := goodAndFailing(t)
	var syncer Syncer
	syncer.Wrote(good, earlySize)
	if syncer.Sync(failing) == nil {
		t.Error("a commit relied on a sync that may have begun before the last bytes were in the file")
	}
}
