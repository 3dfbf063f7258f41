-- Only what stands inside a rolled-back savepoint is lost, DDL included.
create table step (id int primary key, at text);
begin;
savepoint a;
savepoint b;
insert into step values (1, 'in b, which gets its id before a does any work');
release b;
savepoint c;
insert into step select n, 'lost' from generate_series(100, 900) n;
savepoint d;
alter table step add extra float8 default 0.5;
insert into step values (2, 'released into c, and lost with it', 2);
release d;
rollback to c;
alter table step add extra text;
insert into step values (2, 'the same column number', 'another type');
savepoint e;
alter table step rename to gone;
drop table gone;
rollback to e;
update step set at = 'still here' where id = 1;
commit;
begin;
savepoint a;
insert into step values (3, 'all that this transaction did');
rollback to a;
commit;
do $$ begin
  for n in 1..8 loop
    begin
      update step set extra = n where id = 2;
      insert into step values (n);
    exception when unique_violation then
      delete from step where id = 1;
    end;
  end loop;
end $$;
