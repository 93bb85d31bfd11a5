// Damage, kills, full disks, and many users at once.
#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <functional>
#include <random>
#include <thread>

#include "tests/bank/samples.h"

namespace aoe::bank {
namespace {

constexpr gid_t kTeam = 61000;
constexpr uid_t kFirstUser = 61001;
constexpr uid_t kOutsider = 61009;

/// The child fails if `work` throws.
pid_t spawn(const std::function<void()>& work) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child != 0) return child;
  try {
    work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "child: %s\n", error.what());
    ::_exit(1);
  }
  ::_exit(0);
}

bool succeeded(pid_t child) {
  int status = 0;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

void expect(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(what);
}

void expect_error(const std::function<void()>& work, const std::string& text) {
  try {
    work();
  } catch (const std::exception& error) {
    expect(std::string{error.what()}.find(text) != std::string::npos, error.what());
    return;
  }
  expect(false, "no error");
}

void expect_records(const fs::path& folder, std::size_t at_least) {
  const Snapshot snapshot = snapshot_of(folder);
  for (const std::string& warning : snapshot.warnings()) expect(false, warning.c_str());
  expect(snapshot.size() >= at_least, "records are missing");
}

/// Changes the user if we are root. Otherwise does nothing.
void switch_user(uid_t user) {
  if (::geteuid() != 0) return;
  expect(::setgroups(user == kOutsider ? 0 : 1, &kTeam) == 0 && ::setgid(user) == 0 &&
             ::setuid(user) == 0,
         "cannot change user");
}

/// Everyone may read it, and the team may write.
fs::path team_folder(const TempFolder& temp) {
  const fs::path root = temp.path() / "team";
  fs::create_directory(root);
  for (const fs::path& path : {temp.path(), root}) REQUIRE(::chmod(path.c_str(), 0755) == 0);
  if (::geteuid() == 0) REQUIRE(::chown(root.c_str(), 0, kTeam) == 0);
  share_with_group(root);
  return root / "chip";
}

/// Ends the process with half of a large transaction on disk.
void die_in_mid_write(const fs::path& folder) {
  Connection connection{database_file(folder), Connection::Access::Write, std::chrono::seconds{1}};
  connection.execute("PRAGMA cache_size = 1; BEGIN IMMEDIATE; UPDATE entries SET replaced = 1");
  ::_exit(0);
}

}  // namespace

TEST_CASE("a damaged, foreign or newer bank is named and left as it is") {
  const TempFolder temp;
  const fs::path file = database_file(temp.path());
  fill(temp.path(), 100);
  std::string cause = "is damaged";
  SECTION("garbage") { write_file(file, std::string(5000, 'x')); }
  SECTION("cut off") { fs::resize_file(file, fs::file_size(file) / 2); }
  SECTION("foreign") { run_sql(file, "PRAGMA application_id = 0"); }
  SECTION("no table") { run_sql(file, "DROP TABLE entries"); }
  SECTION("newer") {
    run_sql(file, "PRAGMA user_version = 2");
    cause = "newer release";
  }
  const std::string before = read_file(file);
  const Snapshot snapshot = snapshot_of(temp.path());
  CHECK(snapshot.size() == 0);
  CHECK_THAT(snapshot.warnings().at(0), mentions(file.string()) && mentions(cause));
  CHECK_THROWS_WITH(Bank{temp.path()}.records(kKey), mentions(cause));
  CHECK_THROWS_WITH(verify(temp.path()), mentions(cause));
  CHECK_THROWS_WITH(prune(temp.path()), mentions(cause));
  CHECK((read_file(file) == before));
}

TEST_CASE("salvage loses only what the damage touched") {
  const TempFolder temp;
  const fs::path file = database_file(temp.path());
  constexpr std::size_t kPage = 4096;
  fill(temp.path(), 500);
  std::string bytes = read_file(file);
  std::size_t at_least = 500;
  SECTION("the header") { bytes.replace(0, kPage, kPage, 'x'); }
  SECTION("two pages, far apart") {
    for (const char* text : {R"("tiling":"150")", R"("tiling":"450")"}) {
      bytes.replace(bytes.rfind(text) / kPage * kPage, kPage, kPage, 'x');
    }
    at_least = 460;
  }
  SECTION("the end") {
    bytes.resize(bytes.size() - kPage - 100);
    at_least = 400;
  }
  SECTION("one body") {
    run_sql(file, "UPDATE entries SET body = '{' WHERE id = 'id7'");
    CHECK(snapshot_of(temp.path()).exact(sized({7, 1, 1}), kDirect).empty());
    bytes = read_file(file);
    at_least = 499;
  }
  write_file(file, bytes);
  CHECK_THROWS_AS(verify(temp.path()), Damaged);
  const Salvage saved = salvage(temp.path());
  CHECK(saved.entries >= at_least);
  CHECK(salvage(temp.path()).file != saved.file);
  CHECK((read_file(file) == bytes));
  fs::rename(saved.file, file);
  CHECK(verify(temp.path()) == saved.entries);
}

TEST_CASE("a write to a full disk fails, and the bank keeps what it had") {
  const TempFolder temp;
  fill(temp.path(), 10);
  const rlim_t room = fs::file_size(database_file(temp.path())) + 8192;
  CHECK(succeeded(spawn([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{.rlim_cur = room, .rlim_max = room};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    expect_error([&] { fill(temp.path(), 500); }, "unharmed");
  })));
  CHECK(verify(temp.path()) == 10);
}

TEST_CASE("a writer waits for the lock") {
  const TempFolder temp;
  Bank bank{temp.path()};
  Database holder = Database::write(database_file(temp.path()));
  std::jthread writer{[&] { bank.store(record_of(kKey, "patient")); }};
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  CHECK(bank.records(kKey).empty());
  holder.commit();
  writer.join();
  CHECK(bank.records(kKey).size() == 1);
}

TEST_CASE("16 writers and 16 readers, as 3 users, create and fill one bank at once") {
  const TempFolder temp;
  const fs::path folder = team_folder(temp);
  SECTION("in a new folder") {}
  SECTION("in an empty one") {
    create_bank_files(folder);
    fs::remove(database_file(folder));
  }
  std::vector<pid_t> children;
  children.reserve(32);
  for (unsigned n = 0; n < 32; ++n) {
    children.push_back(spawn([&] {
      switch_user(kFirstUser + n % 3);
      ::umask(n % 4 == 0 ? 022 : 077);
      for (int round = 0; round < 3; ++round) {
        if (n % 2 == 0) Bank{folder}.store(record_of(kKey, "tiling"));
        expect_records(folder, 0);
      }
    }));
  }
  for (const pid_t child : children) CHECK(succeeded(child));
  CHECK(verify(folder) == 48);
  CHECK(std::distance(fs::recursive_directory_iterator{folder.parent_path()}, {}) == 2);
}

TEST_CASE("200 kills among 16 writers and 16 readers lose no acknowledged record") {
  const TempFolder temp;
  const fs::path folder = team_folder(temp);
  create_bank_files(folder);
  std::array<int, 2> receipts{};
  REQUIRE(::pipe(receipts.data()) == 0);
  using Receipt = std::array<std::int64_t, 2>;
  std::int64_t lives = 0;
  const auto start = [&](std::size_t place) {
    return spawn([&, life = lives++] {
      switch_user(place % 8 == 1 ? kOutsider : kFirstUser + place % 3);
      ::umask(place % 4 == 0 ? 022 : 077);
      for (Receipt receipt{life, 0};; ++receipt[1]) {
        if (place % 2 == 0) {
          Bank{folder}.store(record_of(sized({life, receipt[1]}), "tiling"));
          expect(::write(receipts[1], &receipt, sizeof receipt) > 0, "no receipt");
        } else {
          expect_records(folder, 0);
        }
        std::this_thread::sleep_for(std::chrono::milliseconds{100});
      }
    });
  };
  // Any error, such as a lock's, would have ended the child with a status of its own.
  const auto runs_until_killed = [](pid_t child) {
    int status = 0;
    return ::kill(child, SIGKILL) == 0 && ::waitpid(child, &status, 0) == child &&
           WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  };
  std::array<pid_t, 32> children{};
  for (std::size_t place = 0; place < children.size(); ++place) children[place] = start(place);
  std::mt19937 random{3};
  std::size_t victim = 0;
  for (int kills = 0; kills < 200; ++kills) {
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 10'000});
    // The most recently started child is the likeliest to be in mid-write, so mostly kill that one.
    if (random() % 3 == 0) victim = random() % children.size();
    CHECK(runs_until_killed(children[victim]));
    children[victim] = start(victim);
  }
  for (const pid_t child : children) CHECK(runs_until_killed(child));
  ::close(receipts[1]);

  const Snapshot snapshot = snapshot_of(folder);
  CHECK(verify(folder) == snapshot.size());
  std::size_t acknowledged = 0;
  for (Receipt receipt{}; ::read(receipts[0], &receipt, sizeof receipt) > 0; ++acknowledged) {
    REQUIRE(snapshot.exact(sized({receipt[0], receipt[1]}), kDirect).size() == 1);
  }
  ::close(receipts[0]);
  CHECK(acknowledged > 0);
}

TEST_CASE("a reader without the write right sees every record after each kill") {
  const TempFolder temp;
  const fs::path folder = team_folder(temp);
  create_bank_files(folder);
  std::mt19937 random{3};
  std::vector<support::Key> acknowledged;
  for (unsigned round = 0; round < 60; ++round) {
    std::array<int, 2> pipe{};
    REQUIRE(::pipe(pipe.data()) == 0);
    const pid_t writer = spawn([&] {
      switch_user(kFirstUser + round % 3);
      ::umask(077);
      Bank bank{folder};
      for (std::int64_t n = 0; ::write(pipe[1], ".", 1) == 1; ++n) {
        bank.store(record_of(sized({round, n}), "tiling"));
      }
    });
    ::close(pipe[1]);
    char mark = 0;
    REQUIRE(::read(pipe[0], &mark, 1) == 1);  // Each later mark acknowledges a record.
    if (round == 0) {                         // However slow the disk, there is a record to lose.
      REQUIRE(::read(pipe[0], &mark, 1) == 1);
    }
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 4000});
    ::kill(writer, SIGKILL);
    REQUIRE_FALSE(succeeded(writer));
    std::int64_t n = 0;
    if (round == 0) acknowledged.push_back(sized({round, n++}));
    for (; ::read(pipe[0], &mark, 1) == 1; ++n) {
      acknowledged.push_back(sized({round, n}));
    }
    ::close(pipe[0]);
    REQUIRE(succeeded(spawn([&] {
      switch_user(kOutsider);
      expect_records(folder, acknowledged.size());
    })));
  }
  const Snapshot snapshot = snapshot_of(folder);
  CHECK(verify(folder) == snapshot.size());
  for (const support::Key& key : acknowledged) REQUIRE(snapshot.exact(key, kDirect).size() == 1);
}

TEST_CASE("a reader ignores a killed writer's changes, and the next writer rolls them back") {
  const TempFolder temp;
  const fs::path folder = team_folder(temp);
  fill(folder, 500);
  REQUIRE(succeeded(spawn([&] {
    switch_user(kFirstUser);
    ::umask(077);
    die_in_mid_write(folder);
  })));
  const fs::path journal = journal_file(database_file(folder));
  REQUIRE(fs::exists(journal));
  CHECK(succeeded(spawn([&] {
    switch_user(kOutsider);
    expect_records(folder, 500);
  })));
  CHECK(fs::exists(journal));
  CHECK(succeeded(spawn([&] {
    switch_user(kFirstUser + 1);
    Bank{folder}.store(record_of(kKey, "after"));
  })));
  CHECK_FALSE(fs::exists(journal));
  CHECK(snapshot_of(folder).size() == 501);
}

TEST_CASE("another user's empty journal does not block writing") {
  const TempFolder temp;
  const fs::path folder = team_folder(temp);
  fill(folder, 1);
  write_file(journal_file(database_file(folder)), "");
  fs::permissions(journal_file(database_file(folder)), fs::perms::none);
  CHECK(succeeded(spawn([&] {
    switch_user(kFirstUser);
    Bank{folder}.store(record_of(kKey, "tiling"));
  })));
}

TEST_CASE("without the write right, reuse works and tuning is refused") {
  const TempFolder temp;
  const fs::path folder = team_folder(temp);
  fill(folder, 3);
  const support::Environment variables{.tune_bank_path = folder.parent_path()};
  for (const fs::path& path : {folder, folder.parent_path()}) ::chmod(path.c_str(), 0555);
  CHECK(succeeded(spawn([&] {
    switch_user(kOutsider);
    expect_records(locate(variables, "chip", Purpose::Reuse).folder, 3);
    expect_error([&] { locate(variables, "chip", Purpose::Tuning); }, "TUNE_BANK_PATH");
    expect_error([&] { const Bank bank{folder}; }, "Cannot write");
  })));
  for (const fs::path& path : {folder, folder.parent_path()}) ::chmod(path.c_str(), 0755);
}

TEST_CASE("a private folder's bank is private, until it is shared") {
  const TempFolder temp;
  const Bank bank{temp.path() / "chip"};
  CHECK(fs::status(database_file(bank.folder())).permissions() == fs::perms{0600});
  share_with_group(temp.path());
  CHECK(fs::status(database_file(bank.folder())).permissions() == fs::perms{0660});
  CHECK(fs::status(bank.folder()).permissions() == fs::perms{02770});
}

}  // namespace aoe::bank
