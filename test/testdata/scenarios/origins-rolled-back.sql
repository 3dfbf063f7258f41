-- A new origin takes the lowest free number, so one that is made after a drop has the number of the dropped one.
create table t (id int primary key);
create procedure write_as(origin text, id int) language plpgsql as $$ begin
  perform pg_replication_origin_session_setup(origin);
  insert into t values (id);
  commit;
  perform pg_replication_origin_session_reset();
end $$;
create procedure replace_origin(was text, becomes text) language sql as $$
  select pg_replication_origin_drop(was);
  select pg_replication_origin_create(becomes);
$$;
select pg_replication_origin_create('first');
begin;
call replace_origin('first', 'rolled back');
rollback;
call write_as('first', 1);

begin;
savepoint s;
call replace_origin('first', 'rolled back to a savepoint');
rollback to s;
commit;
call write_as('first', 2);

begin;
savepoint released;
call replace_origin('first', 'second');
release released;
savepoint outermost;
savepoint innermost;
call replace_origin('second', 'rolled back with its parent');
release innermost;
rollback to outermost;
commit;
call write_as('second', 3);

-- Others go by the old name until the new one commits.
begin;
call replace_origin('second', 'prepared and rolled back');
prepare transaction 'origin';
call write_as('second', 4);
rollback prepared 'origin';
call write_as('second', 5);
begin;
call replace_origin('second', 'third');
prepare transaction 'origin';
call write_as('second', 6);
commit prepared 'origin';
call write_as('third', 7);

-- A transaction may commit under an origin that it has made.
begin;
call replace_origin('third', 'fourth');
select pg_replication_origin_session_setup('fourth');
insert into t values (8);
commit;
select pg_replication_origin_session_reset();

-- A session keeps the number of an origin whose making was rolled back, and that has no name.
begin;
select pg_replication_origin_create('never');
select pg_replication_origin_session_setup('never');
rollback;
insert into t values (9);
select pg_replication_origin_session_reset();
