-- A parallel worker prunes pages under its leader's subtransaction, but never says whose that is. The leader's first
-- record does, and here it is not about a row.
create table crowd (n int) with (parallel_workers = 2, autovacuum_enabled = off);
alter table crowd replica identity full;
insert into crowd select generate_series(1, 1000);
create table ticket (id serial primary key);
create temp table scratch (n int);
set parallel_leader_participation = off;
set parallel_setup_cost = 0;
set parallel_tuple_cost = 0;
-- In the first round the leader also reads the catalogs, which may write a record.
do $$ begin
  for round in 1..3 loop
    update crowd set n = n where n % 50 = round;
    commit;
    insert into ticket values (-round);
    begin
      insert into scratch values (1);
      perform count(*) from crowd;
      insert into ticket values (setval('ticket_id_seq', round));
    exception when unique_violation then
    end;
    commit;
  end loop;
end $$;
